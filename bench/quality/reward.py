"""What right-or-wrong alone adds to a hundred examples. No adapter is trained on either side."""

import argparse
from functools import partial

from common.harness import gain, stream_for
from common.lab import Run, open_lab

EXAMPLES, MOST_ROWS, TRIES, TEST_ROWS = 100, 1000, 3, 120
STEPS = {"max_steps": 3}


def measure(options: argparse.Namespace) -> dict[str, float]:
    stream = stream_for(options.data, "sql", lambda one: one.has_database)
    run = Run.of(options, stream, "reward", MOST_ROWS, TEST_ROWS)
    rows = stream.rows("train", MOST_ROWS)
    split = min(EXAMPLES, len(rows) // 2)

    async def learn(name: str, rewarded: list[dict]) -> list[int]:
        async with open_lab(run, name, anew=True, **STEPS) as lab:
            await lab.teach(rows[:split])
            solved = []
            for _ in range(TRIES):  # as `learn --tries` does
                right = await lab.learn(rewarded, reveal=False)
                rewarded = [row for row, ok in zip(rewarded, right, strict=True) if not ok]
                solved.append(sum(right))
            return solved

    async def score(name: str) -> list[bool]:
        async with open_lab(run, name, **STEPS) as lab:
            return await lab.score(run.tests)

    right = {}
    for name, rewarded in (("rewarded", rows[split:]), ("unrewarded", [])):
        run.once(f"{name}-stream", partial(learn, name, rewarded))
        right[name] = run.scored(name, partial(score, name))
    figures = {name: sum(scores) / len(scores) for name, scores in right.items()}
    return figures | gain("reward_only_gain", right["rewarded"], right["unrewarded"])
