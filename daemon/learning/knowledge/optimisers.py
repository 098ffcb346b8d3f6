"""The local model or the mentor turns a failure into candidate notes, one for each view."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from habitd.daemon.agent.advisors import Advisor, a_line
from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.generate import Actor
from habitd.daemon.agent.judge import question
from habitd.daemon.agent.prompt import step_text
from habitd.daemon.evaluation.evaluator import Trial
from habitd.daemon.learning.knowledge import alignment
from habitd.daemon.learning.reflection.changes import is_structured
from habitd.daemon.learning.reflection.mentoring import case, transcript
from habitd.daemon.learning.reflection.writing import note_on, phrase_for
from habitd.daemon.outputs.base import Invalid
from habitd.store.events import Noted
from habitd.store.experience import HoldoutFilter, Memory
from habitd.store.outputs import Calls, Output
from habitd.store.reader import Reader
from habitd.store.records import Step
from habitd.store.wording import words

VIEWS = 3
SHORT, LONGEST_EXAMPLE = 4, 48  # words


class Optimiser(Protocol):
    async def reflect(self, task: Memory, trial: Trial, actor: Actor) -> list[Noted]:
        """Up to three notes on the failure, each from another view."""

    async def fold(self, task: Memory, helpful: Sequence[Noted]) -> Noted:
        """One note from those that helped the task, of which the best comes first."""


@dataclass
class LocalOptimiser:
    """Told to look at a failure in three ways, a small model writes one thing three times.

    So the views differ in their fields, and the model names the words that they apply to.
    """

    agent: Agent
    reader: Reader

    async def reflect(self, task: Memory, trial: Trial, actor: Actor) -> list[Noted]:
        if not self._is_trusted(task) or not (mistake := await self._mistake(task, trial)):
            return []
        rule = f"write {mistake.part}"
        if not (decision := await phrase_for(actor, task.input, "tip", rule, mistake.phrases)):
            return []
        advice = {"rule": rule}
        wrong = mistake.instead if len(mistake.instead.split()) <= SHORT else ""
        advice["fix"] = f"{wrong or 'leaving it out'} is a mistake: use {mistake.part}"
        if len((example := self._example(task)).split()) <= LONGEST_EXAMPLE:
            advice["example"] = f"a right answer was {example}"
        return [
            note_on(
                self.agent,
                task,
                level="skill" if view == "example" else "tip",
                view=view,
                text=f'For "{decision.choice}", {text}.',
                advice=text if view == "example" else rule,
                phrase=decision.choice,
                decision=decision,
            )
            for view, text in advice.items()
        ]

    async def fold(self, task: Memory, helpful: Sequence[Noted]) -> Noted:
        return helpful[0]

    async def _mistake(self, task: Memory, trial: Trial) -> alignment.Mistake | None:
        index = await self.agent.memory.current()
        holdout = HoldoutFilter(index.held_out_share, task.draw)
        near = index.recall(task.input, index.vector(task), holdout).neighbours
        values = [value for _, value in self.agent.format.details(task.answer)]
        tried = self._structure(task, trial.steps, trial.outcome.output)
        if right := self._structure(task, task.calls, task.answer):
            others = [(m.input, self._structure(m, m.calls, m.answer) or m.answer) for m in near]
            find = alignment.find_change
            return await asyncio.to_thread(find, (task.input, right), tried, values, others)
        solved = [(one.input, self._outline(one, one.calls, one.answer)) for one in (task, *near)]
        wrong = "" if tried else self._outline(task, trial.steps, trial.outcome.output)
        return await asyncio.to_thread(alignment.find, solved[0], wrong, values, solved[1:])

    def _example(self, task: Memory) -> str:
        """The answer, with its values if they are few, since a small model copies a blank."""
        whole = self.agent.format.write(task.answer)
        outline = self._outline(task, task.calls, task.answer)
        return outline if task.calls or len(words(whole)) - len(words(outline)) > SHORT else whole

    def _outline(self, task: Memory, steps: Sequence[Step], answer: Output | None) -> str:
        """The calls and answer without a real task's text, so that none of it becomes a rule."""
        format, calls = self.agent.format, [step for step in steps if not step.trial]
        made = [step_text(step) if task.invention else f"call {step.call.tool}" for step in calls]
        try:
            checked = None if task.calls else format.check(Output.of(answer))
            answered = format.write(format.outline(checked)) if checked else "answer"
        except Invalid:
            answered = ""
        return " then ".join(filter(None, (*made, answered)))

    def _structure(
        self, task: Memory, steps: Sequence[Step], answer: Output | None
    ) -> Output | None:
        """The calls or the JSON that `_outline` would write out, if it would."""
        format, calls = self.agent.format, [step.call for step in steps if not step.trial]
        if task.calls:
            return Calls((*calls,)) if task.invention and calls else None
        try:
            return (
                format.outline(format.check(answer)) if answer and is_structured(answer) else None
            )
        except Invalid:
            return None

    def _is_trusted(self, task: Memory) -> bool:
        """Free text that only a reward vouches for may be the task's own, said back."""
        bounded = self.agent.spec.output not in ("text", "json") or bool(task.calls)
        return bounded or any(one.expected is not None for one in self.reader.tasks_at([task.seq]))


_REFLECT = (
    "A small model got a task wrong. Write one short sentence of advice for tasks like it, which "
    "does not give away this one's answer. "
)
_VIEWS = {
    "plan": "Say how to go about such a task.",
    "tools": "Say which label, tool, table or column it needs, and how that is used.",
    "requirement": "Say what the task asked for that the wrong answer missed.",
}
_FOLD = "Each of these notes helped a small model with a task. Merge them into one short sentence."


@dataclass
class MentorOptimiser:
    agent: Agent
    mentor: Advisor
    fallback: Optimiser  # for a task on which the mentor says nothing

    async def reflect(self, task: Memory, trial: Trial, actor: Actor) -> list[Noted]:
        told = case(self.agent, task, transcript(self.agent, trial.steps, trial.outcome.output))
        texts = {view: await self.mentor.ask(_REFLECT + how, told) for view, how in _VIEWS.items()}
        tips = [self._tip(task, view, text) for view, t in texts.items() if (text := a_line(t))]
        return tips or await self.fallback.reflect(task, trial, actor)

    async def fold(self, task: Memory, helpful: Sequence[Noted]) -> Noted:
        if helpful[0].view not in _VIEWS:
            return await self.fallback.fold(task, helpful)
        notes = {f"Note {place}": noted.text for place, noted in enumerate(helpful, 1)}
        text = helpful[1:] and a_line(await self.mentor.ask(_FOLD, question(**notes)))
        return self._tip(task, "merged", text) if text else helpful[0]

    def _tip(self, task: Memory, view: str, text: str) -> Noted:
        return note_on(self.agent, task, level="tip", view=view, text=text, advice=text)
