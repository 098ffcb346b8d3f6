"""Wrong feedback, useless tips and harmful ones: what they cost, and which are retired."""

import random
import re
from collections import Counter
from functools import partial
from typing import Any

from common.harness import gain
from common.lab import Row, Run, open_lab

ROWS, WRONG = 1000, 0.2
HARMFUL, HELPFUL, USELESS = 10, 20, 200
REPLAYS = 150
MANNERS = ("careful", "polite", "quick", "patient")


def measure(run: Run) -> dict[str, float]:
    """Both sides have the helpful tips. Tips come first, as only later tasks may judge them."""
    rows, rng = run.stream.rows("train", 2 * ROWS), random.Random(0)
    rows, spare = rows[: len(rows) // 2], rows[len(rows) // 2 :]
    tips = planted(rows, spare, rng)
    noisy = mislabelled(rows, rng)

    async def prepare(name: str, kinds: list[str], taught: list[Row]) -> dict[str, Any]:
        async with open_lab(run, name, anew=True) as lab:
            ids = {kind: [await lab.add_tip(text) for text in tips[kind]] for kind in kinds}
            await lab.teach(taught)
            if name == "noisy":
                await lab.maintain(REPLAYS)
            if run.train_under_noise:
                await lab.train()
            return {kind: [await lab.state_of(id) for id in ids[kind]] for kind in kinds}

    async def score(name: str) -> list[bool]:
        async with open_lab(run, name) as lab:
            return await lab.score(run.tests)

    states = run.once("noisy-tips", partial(prepare, "noisy", [*tips], noisy))
    run.once("clean-tips", partial(prepare, "clean", ["helpful"], rows))
    right = {name: run.scored(name, partial(score, name)) for name in ("noisy", "clean")}
    figures = {name: sum(scores) / len(scores) for name, scores in right.items()}
    for kind, of_kind in states.items():
        figures[f"{kind}_retired"] = of_kind.count("retired") / max(len(of_kind), 1)
    return figures | gain("noise_loss", right["clean"], right["noisy"])


def planted(rows: list[Row], spare: list[Row], rng: random.Random) -> dict[str, list[str]]:
    """Tips by kind. Each of the commonest tools gets one, about a command from `spare`."""
    about = {row["expected"]["name"]: row["input"] for row in spare}
    counts = Counter(row["expected"]["name"] for row in rows if row["expected"]["name"] in about)
    tools = [name for name, _ in counts.most_common(HARMFUL + HELPFUL)]
    rng.shuffle(tools)
    split, tip = len(tools) * HARMFUL // (HARMFUL + HELPFUL), 'For commands like "{}", use {}.'
    words = Counter(word for row in rows for word in re.findall(r"\w{4,}", row["input"]))
    return {
        "harmful": [
            tip.format(about[name], rng.choice([other for other in counts if other != name]))
            for name in tools[:split]
        ],
        "helpful": [tip.format(about[name], name) for name in tools[split:]],
        "useless": [
            f'Be {manner} when a command has the word "{word}".'
            for word, _ in words.most_common(USELESS // len(MANNERS))
            for manner in MANNERS
        ],
    }


def mislabelled(rows: list[Row], rng: random.Random) -> list[Row]:
    """The rows, of which the share `WRONG` now have another row's answer."""
    noisy = list(rows)
    for place in rng.sample(range(len(rows)), round(WRONG * len(rows))):
        others = [row for row in rows if row["expected"] != rows[place]["expected"]]
        noisy[place] = rows[place] | {"expected": rng.choice(others)["expected"]}
    return noisy
