"""The ways to an answer, cheapest first. Each route proposes an answer, or passes."""

import asyncio
import random
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Protocol

from habitd.daemon.agent import selection
from habitd.daemon.agent.generate import Actor, ModelTurn, next_turn
from habitd.daemon.agent.prompt import PromptContext, Prompter
from habitd.daemon.agent.redaction import may_redact, without_private_details
from habitd.daemon.agent.streaming import Listener
from habitd.daemon.agent.tagger import Prediction, Tagger
from habitd.daemon.agent.tool_loop import run_tool_loop
from habitd.daemon.memory.recall import Recall, most_similar_answer, ridge_weights, tally
from habitd.daemon.models.base import StopReason
from habitd.daemon.outputs.base import Invalid
from habitd.daemon.outputs.text import TextOrCallFormat
from habitd.daemon.tools.executor import ToolExecutor
from habitd.store.events import RouteName, ThresholdsFitted
from habitd.store.outputs import Calls
from habitd.store.records import Step
from habitd.store.wording import plain


@dataclass(frozen=True, kw_only=True)
class Outcome(ModelTurn):
    """An answer or a failure, with its lineage. The router fills in `route` and `confidence`."""

    offered: tuple[str, ...] = ()  # memories that were recalled
    picked: tuple[str, ...] = ()  # memories that were shown to the model, or reused
    chances: Mapping[str, float] = field(default_factory=dict)  # of picks that were random
    route: RouteName = "full"
    confidence: float = 0.0  # the chance that it is right, as well as that is known


@dataclass(frozen=True, kw_only=True)
class Query:
    """One input to answer: its recall, and the prompts and tools to answer it with."""

    prompter: Prompter
    recall: Recall
    executor: ToolExecutor
    rng: random.Random | None = None  # makes picks slightly random, so that they can be measured
    listener: Listener | None = None  # unset it if the router's answer may be changed or dropped


@dataclass
class RouteContext:
    query: Query
    actor: Actor
    thresholds: ThresholdsFitted | None
    tagger: Tagger | None = None
    prediction: Prediction | None = None  # the encoder's, once its route has run
    declined: list[Outcome] = field(default_factory=list)  # of earlier routes

    async def streaming_actor(self, view: PromptContext) -> Actor:
        """The actor with the query's listener, unless its text might not be the answer."""
        query, rivals = self.query, [one for one in self.declined if one.route == Encoder.name]
        if not query.listener or query.recall.rules or rivals:
            return self.actor
        if await may_redact(query.prompter, view):
            return self.actor
        return replace(self.actor, listener=query.listener)

    @cached_property
    def for_shortcut(self) -> PromptContext | None:
        """What the full prompt would show, or None if the thresholds do not cover this task.

        No threshold covers a memory that is newer than it, since a correction must count at once.
        """
        query, prompter = self.query, self.query.prompter
        if not (self.thresholds and prompter.takes_shortcuts) or query.executor.steps:
            return None
        context = selection.default_context(prompter, query.recall)
        fitted = all(memory.since <= self.thresholds.saw for memory in context.shown)
        return context if context.shown and fitted and not query.recall.lesson.rejected else None


class Route(Protocol):
    name: ClassVar[RouteName]  # as `why` shows it
    needs_threshold: ClassVar[bool]  # it answers only from a score that calibration has found safe

    async def propose(self, context: RouteContext) -> Outcome | None: ...


@dataclass(frozen=True)
class Exact:
    """The verified answer to this very input, unless a tool's work must be done again."""

    name: ClassVar[RouteName] = "remembered"
    needs_threshold: ClassVar[bool] = False

    async def propose(self, context: RouteContext) -> Outcome | None:
        taught = context.query.recall.lesson.memory
        if not taught or taught.invention or taught.upstream:
            return None
        if context.query.prompter.actions.acts or taught.calls:
            return None
        return Outcome(output=taught.answer, score=1.0, offered=(taught.id,), picked=(taught.id,))


@dataclass(frozen=True)
class Template:
    """A learnt tool's answer, if the input differs from a verified one only in its values."""

    name: ClassVar[RouteName] = "tool"
    needs_threshold: ClassVar[bool] = False

    async def propose(self, context: RouteContext) -> Outcome | None:
        prompter, recall = context.query.prompter, context.query.recall
        filled = (one for one in recall.neighbours if one.origin and not one.invention)
        matches = [one for one in filled if plain(one.input) == plain(recall.input)]
        if not matches or prompter.actions.calls or recall.lesson.rejected or recall.advised:
            return None
        first = matches[0]
        doubtful = first.id in recall.failing or recall.values.get(first.id, 0) < 0
        if doubtful or any(one.answer != first.answer for one in matches):
            return None
        try:
            output = prompter.format.check(first.answer)
        except Invalid:
            return None
        return Outcome(output=output, score=1.0, offered=recall.ids, picked=(first.id,))


@dataclass(frozen=True)
class Encoder:
    """The fine-tuned encoder's likeliest answer, scored by its probability.

    The route passes if an owner's note applies, which only the language model can read.
    """

    name: ClassVar[RouteName] = "encoder"
    needs_threshold: ClassVar[bool] = True

    async def propose(self, context: RouteContext) -> Outcome | None:
        format, recall = context.query.prompter.format, context.query.recall
        taught = recall.lesson.memory and not recall.lesson.memory.upstream
        if not context.tagger or format.fields() is None or recall.advised or taught:
            return None
        context.prediction = await asyncio.to_thread(context.tagger.predict, format, recall)
        for output, score in context.prediction.answers.items() if context.prediction else ():
            choice = format.choice(output)
            agreeing = [one.id for one in recall.neighbours if format.choice(one.answer) == choice]
            return Outcome(output=output, score=score, offered=recall.ids, picked=(*agreeing[:1],))
        return None


@dataclass(frozen=True)
class Vote:
    """The nearest neighbour's answer, scored by its lead in the vote.

    The route passes if that answer has details of its own input or was never verified, and if an
    owner's note applies, which only the model can read.
    """

    name: ClassVar[RouteName] = "voted"
    needs_threshold: ClassVar[bool] = True

    async def propose(self, context: RouteContext) -> Outcome | None:
        if not context.for_shortcut:
            return None
        format, recall = context.query.prompter.format, context.for_shortcut.recall
        nearest = next(iter(recall.neighbours), None)
        if not nearest or not format.reusable(nearest.answer):
            return None
        answers = [memory.answer for memory in recall.neighbours]
        votes = tally(answers, ridge_weights(recall.similarity_N, recall.vectors_ND))
        lead = votes.pop(answers[0]) - max([0.0, *votes.values()])
        if lead <= 0 or nearest.invention or recall.advised:
            return None
        return Outcome(
            output=nearest.answer, score=min(lead, 1.0), offered=recall.ids, picked=(nearest.id,)
        )


@dataclass(frozen=True)
class BriefPrompt:
    """The adapter's answer with no examples, except the nearest if training held that one out."""

    name: ClassVar[RouteName] = "brief"
    needs_threshold: ClassVar[bool] = True

    async def propose(self, context: RouteContext) -> Outcome | None:
        if not (context.actor.adapter and context.thresholds and (full := context.for_shortcut)):
            return None
        unseen = [one for one in full.shown[-1:] if one.draw < context.thresholds.held_out_below]
        brief = replace(full, shown=unseen)
        turn = await next_turn(context.actor, brief)
        turn = await without_private_details(turn, context.actor, brief)
        return Outcome(**vars(turn), offered=brief.recall.ids, picked=brief.picked)


@dataclass(frozen=True)
class FullPrompt:
    """The model with its selected memories and its tools."""

    name: ClassVar[RouteName] = "full"
    needs_threshold: ClassVar[bool] = False
    model_selects: bool = True  # if the agent has `select` on

    async def propose(self, context: RouteContext) -> Outcome:
        query, prompter, recall = context.query, context.query.prompter, context.query.recall
        if context.prediction and prompter.format.has_classes:
            recall = replace(recall, predicted=context.prediction.choices)
        opinions = await selection.opinions(context.actor, recall) if self.model_selects else {}
        selected, chances = selection.select(prompter, recall, opinions), dict[str, float]()
        if query.rng and prompter.spec.attribute and not prompter.actions.acts:
            selected, chances = selection.randomised(prompter, recall, selected, query.rng)
        view = prompter.context(selected)
        guess = next((one.output for one in context.declined if one.route != Vote.name), None)
        turn = await run_tool_loop(await context.streaming_actor(view), view, query.executor, guess)
        turn = await without_private_details(turn, context.actor, view, query.executor.steps)
        return Outcome(**vars(turn), offered=recall.ids, picked=view.picked, chances=chances)


@dataclass(frozen=True)
class LookUp:
    """The baseline: the stored answer with the most similarity behind it."""

    name: ClassVar[RouteName] = "voted"
    needs_threshold: ClassVar[bool] = False

    async def propose(self, context: RouteContext) -> Outcome:
        if not (found := most_similar_answer(context.query.recall)):
            return Outcome(stop=StopReason.FAILED, error="there are no memories")
        memory, share = found
        return Outcome(output=memory.answer, score=share, picked=(memory.id,))


@dataclass(frozen=True)
class AfterToolResults:
    """The model's next turn, after a chat client has run the calls that it was given."""

    name: ClassVar[RouteName] = "full"
    needs_threshold: ClassVar[bool] = False
    steps: tuple[Step, ...]

    async def propose(self, context: RouteContext) -> Outcome:
        # What was taught or rejected concerns the first answer, and not this turn.
        view = PromptContext(Recall.of_nothing(context.query.recall.input))
        actor = await context.streaming_actor(view)
        turn = await next_turn(actor, view, self.steps)
        repeats = False
        if isinstance(turn.output, Calls):
            made = [Calls((step.call,)) for step in self.steps]
            new = tuple(call for call in turn.output.calls if Calls((call,)) not in made)
            turn, repeats = replace(turn, output=Calls(new)) if new else turn, not new
        if repeats or turn.stop in (StopReason.INVALID, StopReason.FAILED):
            # With no tools on offer it must answer, and cannot call for ever.
            toolless = actor.prompter.adapted(TextOrCallFormat(None))
            turn = await next_turn(replace(actor, prompter=toolless), view, self.steps)
        return Outcome(**vars(turn))


ROUTES: tuple[Route, ...] = (Exact(), Template(), Encoder(), Vote(), BriefPrompt(), FullPrompt())
