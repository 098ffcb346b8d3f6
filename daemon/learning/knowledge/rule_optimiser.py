"""Turns a failure into candidate rules, which code applies, so that no model has to heed them."""

import asyncio
import random
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from habitd.daemon.agent.advisors import Advisor
from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.generate import Actor
from habitd.daemon.agent.judge import question
from habitd.daemon.evaluation.evaluator import Trial
from habitd.daemon.fields import fields_of
from habitd.daemon.learning.knowledge.induction import Finding, Inducer, missed_effects
from habitd.daemon.learning.knowledge.optimisers import VIEWS, Optimiser
from habitd.daemon.learning.reflection.writing import note_on
from habitd.daemon.outputs.base import Invalid
from habitd.daemon.rules import effects
from habitd.daemon.rules.reading.case import Case
from habitd.daemon.rules.reading.comment import read
from habitd.store.events import Noted
from habitd.store.experience import Memory
from habitd.store.rules import Argument, Choose, Rule

EXAMPLES = 500  # that rules are weighed on
SHOWN = 5  # examples with the effect, and as many without, that a mentor is shown
VIEW = "induced"

_BRIEF = (
    "The owner of a job follows a rule that nobody has written down. Find what all inputs with the "
    "answer have, and the other inputs lack: a word, or a number past a limit."
)
_FORMS = (  # last, where a small mentor heeds them
    "Write the rule in one of these two forms, and nothing else:\n"
    'If it mentions "WORD", {effect}.\nIf it is over NUMBER UNIT, {effect}.'
)


@dataclass
class RuleOptimiser:
    """Every rule, the mentor's too, must be borne out by the examples that are not held out."""

    agent: Agent
    mentor: Advisor | None
    fallback: Optimiser | None  # for a failure that no rule explains
    _examples: list[Memory] = field(default_factory=list)
    _inducer: Inducer | None = None
    _evidence: dict[str, float] = field(default_factory=dict)  # by a rule's text

    async def reflect(self, task: Memory, trial: Trial, actor: Actor) -> list[Noted]:
        found: list[Finding] = []
        for effect in missed_effects(task, trial.outcome.output, self.agent.format):
            if found := await self.induced(task, effect) + await self.proposed(task, effect):
                break
        if not found:
            return await self.fallback.reflect(task, trial, actor) if self.fallback else []
        found.sort(key=lambda one: -one.evidence)
        self._evidence |= {str(one.rule): one.evidence for one in found}
        return [self._note(task, one.rule) for one in (found * VIEWS)[:VIEWS]]

    async def fold(self, task: Memory, helpful: Sequence[Noted]) -> Noted:
        if ruled := [noted for noted in helpful if noted.rules]:
            return max(ruled, key=lambda noted: self._evidence[noted.text])
        assert self.fallback
        return await self.fallback.fold(task, helpful)

    async def induced(self, task: Memory, effect: Choose | Argument) -> list[Finding]:
        return await asyncio.to_thread((await self._loaded()).findings, task, effect)

    async def proposed(self, task: Memory, effect: Choose | Argument) -> list[Finding]:
        """The mentor's rule. It is asked only where enough examples could bear one out."""
        if not self.mentor:
            return []
        inducer, format = await self._loaded(), self.agent.format
        index = await self.agent.memory.current()
        live = {one.task for one in self._examples if one.task != task.task}
        near = index.recall(task.input, index.vector(task), most=EXAMPLES).neighbours
        others = [one for one in near if one.task in live]
        alike = [one for one in others if effects.shows(effect, one.answer, format)]
        if len(alike) < SHOWN - 1:
            return []
        sides = {
            f"Inputs for which {_wording(effect)}": [task, *alike][:SHOWN],
            "Other inputs": [one for one in others if one not in alike][:SHOWN],
        }
        told = "\n".join(
            line
            for title, side in sides.items()
            for line in (f"{title}:", *(question(Input=one.input) for one in side))
        )
        said = await self.mentor.ask(_BRIEF, f"{told}\n{_FORMS.format(effect=_wording(effect))}")
        with suppress(Invalid):
            return await asyncio.to_thread(self._weighed, inducer, task, said or "")
        return []

    def _weighed(self, inducer: Inducer, task: Memory, said: str) -> list[Finding]:
        """The sentence is read as an owner's comment on the task would be, but for meanings."""
        case = Case(
            format=self.agent.format,
            input=task.input,
            expected=task.answer,
            judges_meaning=False,
            labels={self.agent.format.choice(task.answer)},
            fields=[*fields_of(task.input)],
        )
        return [*filter(None, (inducer.weigh(task, rule) for rule in read(said, case).rules))]

    async def _loaded(self) -> Inducer:
        if not self._inducer:
            index = await self.agent.memory.current()
            pages = index.trainable(index.held_out_share, EXAMPLES, random.Random(0))
            self._examples = [one for page in pages for one in page if not one.invention]
            self._inducer = Inducer(self._examples, self.agent.format, self.agent.memory.checker)
        return self._inducer

    def _note(self, task: Memory, rule: Rule) -> Noted:
        text, named = str(rule), self.agent.actions.mentioned(rule.choice or "")
        fields = {"text": text, "cue": text, "rules": (rule,), "mentions": named}
        return note_on(self.agent, task, level="tip", view=VIEW, **fields)


def _wording(effect: Choose | Argument) -> str:
    if isinstance(effect, Choose):
        return f"it goes to {effect.name}"
    return f"set {effect.name} to {effect.value}"
