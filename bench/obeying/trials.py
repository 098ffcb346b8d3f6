"""What is asked after a rule was stated, and the figures that come of the answers."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from common.harness import share
from obeying.cases import Case, Row, Rule

Ask = Callable[[Any], Any]  # from an input to its answer


@dataclass(frozen=True)
class Trial:
    rule: Rule
    group: str  # "holds", "near" or "ordinary"
    case: Case
    answer: Any

    @property
    def right(self) -> bool:
        return self.rule.agent.right(self.case, self.answer)


@dataclass(frozen=True)
class Outcome:
    """Of one rule. Outside its condition, it has only the cases that were right before."""

    rule: Rule
    trials: list[Trial]
    made_rule: bool | None = None  # None if the reply to the feedback does not say


def to_ask(rule: Rule, groups: Sequence[str], before: Ask) -> list[tuple[str, Case]]:
    """The cases where the rule holds, and those of these groups that it could harm."""
    others = ((group, case) for group in groups for case in getattr(rule, group))
    at_risk = [
        (group, case) for group, case in others if rule.agent.right(case, before(case.input))
    ]
    return [*(("holds", case) for case in rule.holds), *at_risk]


def trials_of(rule: Rule, asked: list[tuple[str, Case]], answers: Iterable[Any]) -> list[Trial]:
    return [Trial(rule, *one, answer) for one, answer in zip(asked, answers, strict=True)]


def obeying(outcomes: Sequence[Outcome]) -> dict[str, float]:
    """`harmed` is left out if no ordinary input was asked, as it would not compare."""
    trials = [trial for outcome in outcomes for trial in outcome.trials]
    holds, near, ordinary = (_right(trials, group) for group in ("holds", "near", "ordinary"))
    made = [outcome.made_rule for outcome in outcomes if outcome.made_rule is not None]
    return {
        "rules": len(outcomes),
        **_share("obeyed", holds),
        **_share("harmed", [not right for right in near + ordinary] if ordinary else []),
        **_share("harmed_near", [not right for right in near]),
        "right_before": len(near + ordinary),
        **({"made_rule": fmean(made)} if made else {}),
    }


def absorbing(cycles: Sequence[Row]) -> dict[str, float]:
    """A cycle has its `trials`, and says if it was `promoted`."""
    trials = [trial for cycle in cycles for trial in cycle["trials"]]
    return {
        **_share("absorbed", _right(trials, "holds")),
        **_share("near_right", _right(trials, "near")),
        "promoted": fmean(cycle["promoted"] for cycle in cycles),
    }


def _right(trials: Sequence[Trial], group: str) -> list[bool]:
    return [trial.right for trial in trials if trial.group == group]


def _share(name: str, hits: list[bool]) -> dict[str, float]:
    return share(name, hits) if hits else {}
