"""Two model-written jobs whose labels follow common sense, but for house rules that nobody states.

Rule induction was tuned on "expenses" alone.
"""

import json
import random
from collections.abc import Callable
from pathlib import Path

from common.harness import Stream
from common.lab import Row

TRAIN_ROWS, TEST_ROWS = 400, 400

_BOUGHT = {
    "travel": "taxi, train ticket, hotel, flight, parking, fuel, rental car, bus pass",
    "meals": "lunch, dinner, pizza, sandwiches, breakfast, coffee, snacks, catering",
    "office": "paper, toner, pens, desk lamp, chair, envelopes, whiteboard, stapler",
    "software": "editor licence, cloud storage, antivirus, domain name, VPN plan, mail hosting",
}
_BROKEN = {
    "plumber": "tap drips, toilet is blocked, pipe leaks, drain smells, shower is cold",
    "electrician": "light flickers, socket is dead, fuse blew, switch sparks, fan hums",
    "helpdesk": "wifi is down, laptop froze, printer jams, screen is blank, login fails",
    "cleaner": "bin is full, floor is sticky, carpet is stained, window is dirty",
}


def expense(rng: random.Random) -> tuple[str, str]:
    usual = rng.choice([*_BOUGHT])
    item = rng.choice(_BOUGHT[usual].split(", "))
    who = rng.choice(["Ann", "Ben", "Priya", "Tom", "Mia", "Omar", "Lena", "Jo", "Sam", "Eva"])
    why = rng.choice(["the team", "a client", "a workshop", "the fair", *[""] * 4])
    amount, what = round(rng.lognormvariate(4.6, 1.1)) + 2, f"{item} for {why}" if why else item
    wordings = (
        f"{who} paid {amount} euros for {what}",
        f"{what}, {amount} EUR, by {who}",
        f"€{amount} {what} ({who})",
    )
    rules = {"manager": amount > 350, "sales": why == "a client", "office": who == "Priya"}
    return rng.choice(wordings), next((label for label in rules if rules[label]), usual)


def repair(rng: random.Random) -> tuple[str, str]:
    usual = rng.choice([*_BROKEN])
    fault = rng.choice(_BROKEN[usual].split(", "))
    place = rng.choice(["lobby", "lab", "kitchen", "annex", "library", "garage", "gym"])
    days = rng.choice([*range(2, 10), *range(2, 10), 10, 12, 15, 21])
    visit = rng.choice(["Monday", "Tuesday", "Thursday", "Friday", "Saturday", "Sunday", *[""] * 7])
    wordings = (
        f"{place} {fault}, for {days} days now",
        f"the {fault} in the {place}, reported {days} days ago",
        f"{days} days and the {place} {fault}",
    )
    rules = {
        "landlord": place == "annex" and usual != "helpdesk",
        "contractor": days >= 10 or visit in ("Saturday", "Sunday"),
    }
    text = rng.choice(wordings) + (f", come {visit}" if visit else "")
    return text, next((label for label in rules if rules[label]), usual)


JOBS: dict[str, tuple[str, Callable[[random.Random], tuple[str, str]]]] = {
    "expenses": ("Say which budget pays for the expense.", expense),
    "repairs": ("Say who should deal with the fault.", repair),
}


def rows(job: str) -> list[Row]:
    """Each input is there once."""
    rng, found = random.Random(job), dict[str, str]()
    while len(found) < TRAIN_ROWS + TEST_ROWS:
        found.update([JOBS[job][1](rng)])
    return [{"input": text, "expected": label} for text, label in found.items()]


def written(job: str, folder: Path) -> Stream:
    every = rows(job)
    folder.mkdir(parents=True, exist_ok=True)
    for split, own in (("train", every[:TRAIN_ROWS]), ("test", every[TRAIN_ROWS:])):
        (folder / f"{split}.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in own))
    labels = json.dumps(sorted({row["expected"] for row in every}))
    keys = f'instructions = "{JOBS[job][0]}"\noutput = "label"\nlabels = {labels}'
    (folder / "config.toml").write_text(f"[agents.{job}]\n{keys}\n")
    return Stream(folder, job)
