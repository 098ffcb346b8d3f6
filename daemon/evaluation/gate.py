"""The evidence on a candidate against the incumbent, and what follows from it."""

import math
from dataclasses import dataclass, field

from habitd.daemon.evaluation.evaluator import Trial
from habitd.daemon.stats import e_value
from habitd.store.events import Judged, OpenTest, Update

PROVED, REFUTED = 20, 10  # e-values, which chance alone ever reaches one time in so many at most
MOST_TESTED = 400  # tasks, after which a test ends either way
CHEAPER = 0.8  # of the incumbent's tokens, below which a tie serves
MARGIN = 0.5  # standard errors by which a candidate must lead, to serve on probation
LIKELIHOOD_TASKS = 2  # the most that the mean gain in likelihood counts for, in tasks
FEWEST_KEPT = 6  # right answers of the incumbent's, from which a candidate must keep half


@dataclass
class Evidence:
    """How a candidate scored on each task that it has not seen, against the incumbent."""

    held_out: int  # the tasks that there are, tested or not
    gains: list[float] = field(default_factory=list)  # its score less the incumbent's
    tasks: list[int] = field(default_factory=list)  # the seq of each; 0 for a quest
    likelihood_lead: float = 0  # the sum of its gains in the right answer's probability
    tokens: int = 0
    incumbent_tokens: int = 0
    owners_lead: float = 0  # the lead on the owner's own tasks
    successes: int = 0  # tasks that the incumbent got wholly right
    preserved: int = 0  # those of them that the candidate did too
    changed: dict[int, bool] = field(default_factory=dict)  # the owner's tasks: better, or worse
    leads_alone: bool = False  # with no encoder on either side
    one_sided: bool = False  # feedback favours a side, so only a split of the traffic can tell
    kept: list[bool] = field(default_factory=list)  # then, of the incumbent's right answers

    @classmethod
    def of(cls, verdict: Judged | None, against: str | None) -> "Evidence":
        """That of an open test against this incumbent, or else none."""
        if not (verdict and (test := verdict.open_test) and test.against == against):
            return cls(0)
        sums = test.model_dump(exclude={"against", "tasks", "gains", "split_since"})
        return cls(0, [*test.gains], [*test.tasks], changed={**verdict.changed}, **sums)

    def to_log(self, against: str | None, split_since: int | None) -> OpenTest:
        own = {name: value for name, value in vars(self).items() if name in OpenTest.model_fields}
        return OpenTest(against=against, split_since=split_since, **own)

    def add(self, seq: int, gain: float, *, owners: bool = True) -> None:
        self.tasks.append(seq)
        self.gains.append(gain)
        self.owners_lead = round(self.owners_lead + gain * owners, 9)
        if seq and gain:
            self.changed[seq] = gain > 0

    def add_pair(self, seq: int, new: Trial, old: Trial, *, owners: bool = True) -> None:
        self.add(seq, new.score - old.score, owners=owners)
        self.successes += old.right
        self.preserved += old.right and new.right
        if new.log_likelihood is not None and old.log_likelihood is not None:
            self.likelihood_lead += math.exp(new.log_likelihood) - math.exp(old.log_likelihood)
        self.tokens += new.outcome.usage.total
        self.incumbent_tokens += old.outcome.usage.total

    @property
    def tested(self) -> int:
        return len(self.gains)

    @property
    def fixed(self) -> int:
        return sum(gain > 0 for gain in self.gains)

    @property
    def broke(self) -> int:
        return sum(gain < 0 for gain in self.gains)

    @property
    def lead(self) -> float:
        """The sum of the gains, rounded so that a tie is 0."""
        return round(math.fsum(self.gains), 9)

    @property
    def leads(self) -> bool:
        """Whether it is the better guess. The likelihood weighs most while tasks are few."""
        hint = self.likelihood_lead * min(LIKELIHOOD_TASKS / max(self.tested, 1), 1)
        return self.lead + hint > MARGIN * math.hypot(*self.gains)

    @property
    def cheaper(self) -> bool:
        return self.tokens < CHEAPER * self.incumbent_tokens

    @property
    def proved(self) -> bool:
        return e_value(self.gains) >= PROVED

    @property
    def refuted(self) -> bool:
        return e_value([-gain for gain in self.gains]) >= REFUTED

    @property
    def update(self) -> Update:
        wrong = {"errors": self.tested - self.successes, "corrected": self.fixed}
        return Update(**wrong, successes=self.successes, preserved=self.preserved)

    @property
    def settled(self) -> bool:
        """Whether the test has ended, so that the remaining tasks can be spared."""
        proved = self.owners_lead >= 0 and self.proved
        return proved or self.refuted or self.tested >= MOST_TESTED

    @property
    def hopeless(self) -> bool:
        """Whether the remaining tasks cannot even give a tie."""
        return self.lead + self.held_out - self.tested < 0

    def describe(self) -> str:
        tasks = f"of {self.tested} held-out tasks"
        if {*self.gains} <= {-1, 0, 1}:
            return f"fixed {self.fixed} and broke {self.broke} {tasks}"
        return (
            f"scored higher on {self.fixed} and lower on {self.broke} {tasks}, "
            f"for a mean gain of {self.lead / self.tested:+.3f}"
        )


@dataclass(frozen=True)
class GateDecision:
    promoted: bool
    reason: str
    final: bool = True  # otherwise later tasks go on testing it


def decide(evidence: Evidence) -> GateDecision:
    if not (evidence.tested or evidence.one_sided):
        return GateDecision(False, "has no held-out task yet that could show a gain", final=False)
    score, ended = evidence.describe(), evidence.tested >= MOST_TESTED
    if evidence.refuted:
        return GateDecision(False, f"{score}: a significant loss")
    if evidence.owners_lead < 0 <= evidence.lead:
        why = "its gain is on quests or upstream's answers, and it lost on your own tasks"
        return GateDecision(False, f"{score}: {why}", ended)
    if evidence.proved:
        return GateDecision(True, f"{score}: a significant gain")
    if evidence.one_sided and not ended:
        return _for_a_split(evidence)
    if case := _case_for(evidence):
        then = "" if ended else ". That is no proof yet, so it serves on probation"
        return GateDecision(True, f"{score}: {case}{then}", ended)
    then = "" if ended else " so far, so later feedback goes on testing it"
    return GateDecision(False, f"{score}: no clear gain{then}", ended)


def _case_for(evidence: Evidence) -> str | None:
    """Why a candidate that is not proved should serve, if it should."""
    if evidence.leads:
        return "it leads"
    if evidence.lead >= 0 and evidence.cheaper:
        return "it is no worse, at clearly fewer tokens"
    if evidence.lead >= 0 and evidence.leads_alone:
        return "it is no worse, and leads on tasks that the encoder cannot take"
    return None


def _for_a_split(evidence: Evidence) -> GateDecision:
    kept, approved = sum(evidence.kept), len(evidence.kept)
    if approved >= FEWEST_KEPT and kept < approved / 2:
        return GateDecision(False, f"kept only {kept} of {approved} answers that were right")
    why = "your feedback shows only one side, so it gets half of the tasks until one side wins"
    return GateDecision(True, f"{evidence.describe()}: {why}", final=False)
