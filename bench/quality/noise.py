"""Which of the owner's tips one maintenance retires, though a fifth of the feedback is wrong."""

import argparse
import random
from collections import Counter
from functools import partial

from common.harness import share, stream_for
from common.lab import Row, Run, open_lab
from habitd.daemon.learning.reflection.reviewer import REPLAYS

SKIPPED = 2000  # training rows, on which the test for a refuted tip was tuned
SIZES, WRONG = (1000, 200), 0.2
TIPS, COMMONEST = 100, 30  # of each kind, about so many labels or tools


def measure(options: argparse.Namespace) -> dict[str, float]:
    """The stream of calls gives the headline. Nothing was tuned on the stream of labels."""
    calls = stream_for(options.data, "home", lambda one: one.calls_tools)
    labels = stream_for(options.data, "tickets", lambda one: one.has_labels)
    figures = dict[str, float]()
    for stream, size, name in (
        (calls, SIZES[0], ""),
        (calls, SIZES[1], "few_"),
        (labels, SIZES[0], "labels_"),
    ):
        run = Run.of(options, stream, "tips", size, 0)
        for kind, states in run.once("states", partial(_maintained, run)).items():
            figures |= share(f"{name}{kind}_retired", [state == "retired" for state in states])
    return figures


async def _maintained(run: Run) -> dict[str, list[str]]:
    """The tips' states. Tips come first, as only later tasks may judge them."""
    every, rng = run.stream.rows("train")[SKIPPED:], random.Random(0)
    rows, spare = every[: run.train_rows], every[run.train_rows :]
    async with open_lab(run, "noisy", anew=True, write=False) as lab:
        tips = planted(rows, spare, rng)
        ids = {kind: [await lab.add_tip(text) for text in texts] for kind, texts in tips.items()}
        await lab.teach(mislabelled(rows, rng))
        await lab.maintain(REPLAYS)
        return {kind: [await lab.state_of(id) for id in own] for kind, own in ids.items()}


def planted(rows: list[Row], spare: list[Row], rng: random.Random) -> dict[str, list[str]]:
    """Tips by kind. Each quotes a spare input, and names its right label or tool, or another."""
    counts = Counter(map(_choice, rows))
    common = dict(counts.most_common(COMMONEST))
    quotable = [row for row in spare if _choice(row) in common and '"' not in row["input"]]
    about, tip = rng.sample(quotable, 2 * TIPS), 'For commands like "{}", use {}.'
    return {
        "harmful": [
            tip.format(row["input"], rng.choice([one for one in counts if one != _choice(row)]))
            for row in about[:TIPS]
        ],
        "helpful": [tip.format(row["input"], _choice(row)) for row in about[TIPS:]],
    }


def mislabelled(rows: list[Row], rng: random.Random) -> list[Row]:
    """The rows, of which the share `WRONG` now have another row's answer."""
    noisy = list(rows)
    for place in rng.sample(range(len(rows)), round(WRONG * len(rows))):
        others = [row for row in rows if row["expected"] != rows[place]["expected"]]
        noisy[place] = rows[place] | {"expected": rng.choice(others)["expected"]}
    return noisy


def _choice(row: Row) -> str:
    return row["expected"] if isinstance(row["expected"], str) else row["expected"]["name"]
