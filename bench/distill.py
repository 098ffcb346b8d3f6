"""What distillation adds to supervised training with the same minutes, as served.

An agent gets a few examples, and answers further training rows live. A setting is the feedback
that those answers then get. Each is scored on other training rows, and the best alone on test rows.
"""

import argparse
import sys
from dataclasses import dataclass, field
from functools import partial

import structlog

from common.harness import ResultCache, find_streams, gain, parser, print_json, print_tables, share
from common.lab import Lab, Row, Run, open_lab
from habitd.daemon.agent.payloads import FeedbackIn, TaskIn
from habitd.daemon.evaluation.gate import GateDecision
from habitd.daemon.learning.cycle import Cycle
from habitd.daemon.learning.dataset import TooLittleData
from habitd.daemon.text import unslug
from habitd.store.outputs import Output

# The sources that each setting distils from. "answers" is the teacher who sees a verified answer.
SETTINGS = {
    "unanswered": ("unanswered",),
    "rewards": ("rewards",),
    "comments": ("comments",),
    "teacher": ("unanswered",),
    "answers": ("answers",),
}
GRADED = ("rewards", "comments")
SERVED = GateDecision(True, "is served to be scored")
PASSES = 100  # so that supervised training ends by the clock, or once it no longer gains


@dataclass(frozen=True)
class Trial:
    """One stream's settings. Each has two arms: "supervised" and "distilled"."""

    run: Run
    options: argparse.Namespace
    figures: dict[str, float] = field(default_factory=dict)

    def rows(self, part: str) -> list[Row]:
        """The examples, the rows that are asked, and the validation rows follow each other."""
        options, start = self.options, 0
        sizes = {"examples": options.examples, "asked": options.asked}
        for name, size in (sizes | {"validation": options.validation_rows}).items():
            if name == part:
                return self.run.stream.rows("train", start + size)[start:]
            start += size
        return self.run.tests

    def compare(self, setting: str, part: str) -> dict[str, float]:
        """Both arms' shares of right answers on the validation or the test rows, and the gain."""
        ours, theirs = (self.scores(setting, arm, part) for arm in ("distilled", "supervised"))
        return share("supervised", theirs) | share("distilled", ours) | gain("gain", ours, theirs)

    def scores(self, setting: str, arm: str, part: str) -> list[bool]:
        run, rows = self.run, self.rows(part)
        if arm == "supervised" and setting not in GRADED:
            setting = "unanswered"  # they have the same log
        run.once("asked", self._ask)
        trained = run.once(name := f"{setting}-{arm}", partial(self._train, setting, arm))
        self.figures[f"{setting}_{arm}_minutes"] = trained["training"]["minutes"]

        async def score() -> list[Row]:
            async with open_lab(run, name) as lab:
                return await lab.scores(rows)

        return [one["correct"] for one in run.once(f"{name}-{part}-{len(rows)}", score)]

    async def _ask(self) -> None:
        async with open_lab(self.run, "asked", anew=True) as lab:
            await lab.teach(self.rows("examples"))
            asked = [TaskIn(id=f"t{n}", input=r["input"]) for n, r in enumerate(self.rows("asked"))]
            for receipt in [lab.core.intake.task(lab.agent, task) for task in asked]:
                await receipt.durable
                await lab.core.workers.finished(lab.agent.name, receipt.id)

    async def _train(self, setting: str, arm: str) -> Row:
        options = self.options
        train = {"distill_share": 0}
        if arm == "distilled":
            train |= {"distill_share": options.share, "distill_from": SETTINGS[setting]}
            train |= {"teacher": options.teacher} if setting == "teacher" else {}
        name, sections = f"{setting}-{arm}", {"train": train}
        async with open_lab(self.run, name, copy_of="asked", sections=sections) as lab:
            for n, row in enumerate(self.rows("asked") if setting in GRADED else ()):
                feedback = await feedback_on(lab, f"t{n}", row, comments=setting == "comments")
                await lab.core.intake.feedback(lab.agent, feedback).durable
            try:
                adapter = await lab.candidate(options.minutes, lambda job: job)
            except TooLittleData as why:
                sys.exit(f"no adapter was trained for {lab.agent.name}: {why}")
            cycle = Cycle(lab.core.services, lab.agent, rule=lambda _: SERVED)
            return (await cycle.deploy(lab.agent.adapters.trained(adapter))).model_dump(mode="json")


async def feedback_on(lab: Lab, id: str, row: Row, *, comments: bool) -> FeedbackIn:
    """Right or wrong. A comment names the right label or tool if that was missed, and no more."""
    agent, task = lab.agent, lab.core.services.reader.task(lab.agent.name, id)
    assert task and task.episode
    served, expected = task.episode.output, agent.format.check(Output.of(row["expected"]))
    right = agent.is_correct(await agent.grade(task.input, served, expected), served, expected)
    choice = agent.format.choice(expected)
    missed = agent.format.has_classes and not (served and agent.format.choice(served) == choice)
    comment = f"No, that is {unslug(choice)}." if comments and missed else None
    return FeedbackIn(id=id, reward=float(right), comment=comment)


def options_of(arguments: list[str] | None = None) -> argparse.Namespace:
    own = parser(__doc__, train_rows=False, test_rows=600)
    own.set_defaults(minutes=8.0)
    own.add_argument("--streams", nargs="+", help="agents; by default, all with labels or tools")
    own.add_argument("--settings", nargs="+", choices=SETTINGS, default=["unanswered", "comments"])
    own.add_argument("--teacher", help="a larger model, for the setting of that name")
    own.add_argument("--examples", type=int, default=60)
    own.add_argument("--asked", type=int, default=200)
    own.add_argument("--validation-rows", type=int, default=120)
    own.add_argument("--share", type=float, default=0.6, help="train.distill_share")
    options = own.parse_args(arguments)
    if "teacher" in options.settings and not options.teacher:
        own.error("the setting `teacher` needs --teacher")
    return options


def main() -> None:
    options, trials = options_of(), list[Trial]()
    structlog.configure(logger_factory=structlog.PrintLoggerFactory(sys.stderr))
    recipe = (options.examples, options.asked, options.minutes, options.share, options.teacher)
    for stream in find_streams(options.data):
        usual = stream.calls_tools or stream.has_labels
        if stream.agent in options.streams if options.streams else usual:
            cache = ResultCache(options.out.absolute(), stream, recipe)
            tests = stream.rows("test", options.test_rows)
            trials.append(Trial(Run(stream, cache, tests, options.examples, PASSES), options))
    if not trials:
        sys.exit(f"{options.data} has no such stream: see --streams")

    tried = [(trial, setting) for trial in trials for setting in options.settings]
    for trial, setting in tried:
        found = trial.compare(setting, "validation")
        trial.figures.update({f"{setting}_{name}": value for name, value in found.items()})
    trial, setting = max(tried, key=lambda one: one[0].figures[f"{one[1]}_gain"])
    tested = trial.compare(setting, "test")
    trial.figures.update({f"{setting}_test_{name}": value for name, value in tested.items()})

    measured = {one.run.stream.agent: one.figures for one in trials}
    if options.json:
        print_json(measured, {f"distill_{n}": v for n, v in tested.items() if n.startswith("gain")})
    else:
        print_tables(measured)


if __name__ == "__main__":
    main()
