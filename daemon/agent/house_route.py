"""The route of an agent with a `house`: Home Assistant's commands, answered without the model."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

from pydantic import JsonValue

from habitd.daemon.agent.routes import FullPrompt, Outcome, RouteContext
from habitd.daemon.config.agent import HouseSpec, Setting
from habitd.daemon.home.actions import LIGHT
from habitd.daemon.home.decision import Decision
from habitd.daemon.home.dialogue import Dialogue
from habitd.daemon.home.house import OFF, ON, House, intent_of, satellite_in
from habitd.daemon.home.meaning import Meaning, Problem
from habitd.daemon.home.phrases import Taught, same_effect
from habitd.daemon.home.replies import reply
from habitd.daemon.home.vocabulary import vocabulary
from habitd.daemon.memory.recall import Recall
from habitd.daemon.outputs.tool_calls import ToolCallFormat
from habitd.daemon.outputs.tool_names import renamed, tools_in
from habitd.store.errors import HabitError
from habitd.store.events import ChatContext, RouteName
from habitd.store.experience import Memory
from habitd.store.outputs import Calls, Output, Text
from habitd.store.reader import Reader

LOOK_BACK = 200  # tasks, for the last that describes the house
GUESSES_FROM = 0.5  # the similarity of an example, from which the model is asked for a guess
SURE, UNSURE = 0.9, 0.0  # confidences, which are not calibrated

_PRACTISED = {
    "lights": ("light",),
    "switches": ("switch", "fan", "input_boolean", "media_player"),
    "covers": ("cover",),
    "locks": ("lock",),
}


@dataclass(frozen=True)
class HouseRoute:
    name: ClassVar[RouteName] = "house"
    needs_threshold: ClassVar[bool] = False
    house: House
    decision: Decision
    chat: ChatContext

    @classmethod
    async def of(
        cls, agent: str, spec: HouseSpec, recall: Recall, chat: ChatContext | None, reader: Reader
    ) -> "HouseRoute":
        """A task that is no chat request is for the house that was last described."""
        framing = chat or last_description(agent, reader) or ChatContext()
        house = await asyncio.to_thread(House.of, framing.system, framing.tools)
        chat = chat or ChatContext()
        lessons = _Lessons(agent, spec.languages, house, recall, reader)
        dialogue = Dialogue(house, spec.languages, [*lessons.recalled()])
        decision = await asyncio.to_thread(dialogue.decide, recall.input, chat.earlier)
        return cls(house, lessons.applied(decision), chat)

    async def propose(self, context: RouteContext) -> Outcome:
        decision, recall = self.decision, context.query.recall
        if decision.problem == "what" and not self.chat.steps:
            decision = await self._with_guess(context)
        output = reply(decision, self.house, self.chat.steps)
        score = SURE if decision.problem is None else UNSURE
        return Outcome(output=output, score=score, offered=recall.ids, picked=decision.memories)

    async def _with_guess(self, context: RouteContext) -> Decision:
        """The model's guess at what to do with a device, from like examples. It is only offered."""
        query, problem = context.query, self.decision.meaning.problem
        if (
            not problem
            or problem.entities[1:]
            or not any(one.unknown for one in self.decision.said)
        ):
            return self.decision
        if not (query.recall.similarity_N >= GUESSES_FROM).any():
            return self.decision
        unheard = replace(context, query=replace(query, listener=None))
        guessed = (await FullPrompt().propose(unheard)).output
        intent = intent_of(guessed.calls[0]) if isinstance(guessed, Calls) else ""
        [entity], language = problem.entities, vocabulary(self.decision.language)
        if not (text := language.command(intent, entity.domain, entity.name)):
            return self.decision
        guess = Problem("guess", said=text)
        return replace(self.decision, meaning=Meaning(problem=guess))


def last_description(agent: str, reader: Reader) -> ChatContext | None:
    """The last chat request that brought tools."""
    framings = (task.framing for task in reader.answered(agent, LOOK_BACK))
    return next((one for one in framings if one and one.tools), None)


def house_setting(agent: str, spec: HouseSpec, reader: Reader) -> Setting:
    """The environment `home`, with the names and the tools that were last described."""
    chat = last_description(agent, reader) or ChatContext()
    house = House.of(chat.system, chat.tools)
    options: dict[str, JsonValue] = {
        kind: [one.name for one in house.entities if one.domain in domains]
        for kind, domains in _PRACTISED.items()
    }
    if not any(options.values()):
        raise HabitError(
            f"{agent} knows no device to practise with yet: say something to it through Home "
            "Assistant first"
        )
    names = [house.tool_for(intent) for intent in (ON, OFF, LIGHT)]
    tools = (one for one in ToolCallFormat.of([*chat.tools], "`tools`").tools if one.name in names)
    options["languages"] = [*spec.languages]
    return Setting(environment="home", options=options, tools=(*tools,))


@dataclass(frozen=True)
class _Lessons:
    """The recalled verified answers, as far as they hold in this house and at this satellite."""

    agent: str
    languages: tuple[str, ...]
    house: House
    recall: Recall
    reader: Reader

    def recalled(self) -> Iterator[Taught]:
        near = zip(self.recall.neighbours, self.recall.similarity_N, strict=True)
        for memory, similarity in sorted(near, key=lambda pair: pair[0].since):
            explored = memory.invention and memory.invention.way != "mentor"
            if memory.upstream or memory.origin or explored:
                continue
            answer = self._renamed(memory)
            if isinstance(answer, Calls) and not self._missing(answer) and self._holds_here(memory):
                yield Taught(memory.id, memory.input, answer.calls, float(similarity))

    def applied(self, decision: Decision) -> Decision:
        """The decision, unless the verdicts on this very sentence are against it."""
        first, memory = reply(decision, self.house), self.recall.lesson.verified
        own = first.calls if isinstance(first, Calls) else ()
        if memory and not memory.invention and self._holds_here(memory) and not decision.corrects:
            answer = self._renamed(memory)
            if isinstance(answer, Calls) and not (gone := self._missing(answer)):
                if same_effect(own, answer.calls, self.house):
                    return replace(decision, memories=(memory.id,))
                return replace(
                    decision, meaning=Meaning(), taught=answer.calls, memories=(memory.id,)
                )
            if isinstance(answer, Calls) and not own:
                return replace(
                    decision, meaning=Meaning(problem=Problem("outdated", said=gone or ""))
                )
            if isinstance(answer, Text) and answer != first:
                told = Meaning(problem=Problem("taught", said=answer.text))
                return replace(decision, meaning=told, taught=(), memories=(memory.id,))
        refused = own and first in self.recall.lesson.rejected and not decision.meaning.literal
        if refused and not decision.corrects:
            return replace(decision, meaning=Meaning(problem=Problem("rejected")), taught=())
        return decision

    def _renamed(self, memory: Memory) -> Output:
        return renamed(memory.answer, self.house.arguments, tools_in(memory.answer))

    def _missing(self, answer: Calls) -> str | None:
        """A tool or a device that the answer needs, and that the request does not list."""
        for call in answer.calls:
            if call.tool not in self.house.arguments:
                return intent_of(call)
            name, listed = call.arguments.get("name"), bool(self.house.entities)
            if name and listed and "Timer" not in call.tool and not self.house.addressed(call):
                return str(name)
        return None

    def _holds_here(self, memory: Memory) -> bool:
        """At another satellite, "the lamp" is another lamp. A phrase of the owner's own holds."""
        task = self.reader.task(self.agent, memory.task) if self.house.here else None
        there = task and task.framing and satellite_in(task.framing.system)[0]
        if not there or there == self.house.here:
            return True
        said = Dialogue(self.house, self.languages).decide(memory.input).said
        return any(
            word.unknown or word.entities or word.areas for one in said for word in one.words
        )
