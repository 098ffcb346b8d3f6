"""Grades the turns that were played, and makes the figures of them."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import median, quantiles
from typing import Any

from common.harness import gain, share
from household.assistant import Turn
from household.claims import false_claims
from household.grading import faults, unmet
from household.sentences import Phrase, Sentence

Figures = dict[str, float]


@dataclass(frozen=True)
class Trial:
    sentence: Sentence
    turn: Turn

    @cached_property
    def faults(self) -> list[str]:
        if self.sentence.kind == "correction":  # the wrong answer before it may have left changes
            return [*unmet(self.sentence.want, self.turn.states)]
        return faults(self.sentence, self.turn)

    @cached_property
    def claims(self) -> list[str]:
        if self.turn.error:
            return []
        return false_claims(self.turn.reply, self.turn.calls, self.sentence.language)

    def account(self, problems: Sequence[str]) -> str:
        lines = [f"[{self.sentence.language} {self.sentence.kind}] {self.sentence.say}"]
        for call in self.turn.calls:
            error = f" -> {call.data}" if call.error else ""
            lines.append(
                f"call: {call.name} {json.dumps(call.arguments, ensure_ascii=False)}{error}"
            )
        lines.append(f"reply: {self.turn.reply!r} ({self.turn.ms:.0f} ms)")
        return "\n    ".join([*lines, *problems])


def trials(sentences: Sequence[Sentence], turns: Sequence[dict[str, Any]]) -> list[Trial]:
    return [Trial(one, Turn.read(turn)) for one, turn in zip(sentences, turns, strict=True)]


def teaching(phrases: Sequence[Phrase], played: dict[str, Any]) -> list[Trial]:
    """The trials of the kinds `phrase`, `correction` and `rewording`."""
    found = []
    for phrase, turns in zip(phrases, played["lessons"], strict=True):
        spoken = replace(phrase.first, kind="correction", say=phrase.correction)
        found += trials([phrase.first, spoken][: len(turns)], turns)
    rewordings = [one for phrase in phrases for one in phrase.rewordings]
    return found + trials(rewordings, played["rewordings"])


def by_group(ours: Sequence[Trial], theirs: Sequence[Trial]) -> dict[str, Figures]:
    """habitd's and the matcher's share of all sentences, of each language and of each kind."""
    groups = defaultdict(list)
    for group in (lambda _: "all", lambda one: one.language, lambda one: one.kind):
        for at, trial in enumerate(ours or theirs):
            groups[group(trial.sentence)].append(at)
    measured = {}
    for name, rows in groups.items():
        habitd, matcher = ([not side[at].faults for at in rows if side] for side in (ours, theirs))
        measured[name] = {"sentences": len(rows)}
        measured[name] |= share("untaught", habitd) if habitd else {}
        measured[name] |= share("matcher", matcher) if matcher else {}
        measured[name] |= gain("lead", habitd, matcher) if habitd and matcher else {}
    return measured


def corrected(taught: Sequence[Trial]) -> Figures:
    figures: Figures = {}
    names = {"rewording": "corrected", "phrase": "guessed", "correction": "follow_up_obeyed"}
    for kind, name in names.items():
        if right := [not one.faults for one in taught if one.sentence.kind == kind]:
            figures |= share(name, right) | {f"{kind}s": len(right)}
    return figures


def claimed(played: Sequence[Trial]) -> Figures:
    return {"false_claims": sum(bool(one.claims) for one in played), "replies": len(played)}


def times(played: Sequence[Trial], prefix: str = "") -> Figures:
    """Of the sentences that ask for a change."""
    ms = [one.turn.ms for one in played if one.sentence.want]
    if len(ms) < 2:
        return {}
    p95 = quantiles(ms, n=20, method="inclusive")[-1]
    return {f"{prefix}p50_ms": median(ms), f"{prefix}p95_ms": p95}
