"""What follows an owner's new note: the larger model's reading of it, and its trial on history."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field

from habitd.daemon.agent.advisors import Mentor
from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.payloads import NoteReport
from habitd.daemon.config.schema import Config
from habitd.daemon.models.base import Policy
from habitd.daemon.rules import writing
from habitd.daemon.tasks import curation, impact
from habitd.daemon.tasks.cascade.registry import Cascades
from habitd.daemon.tasks.impact import Impact
from habitd.daemon.tasks.intake import Intake
from habitd.daemon.text import shorten
from habitd.store.errors import HabitError, NotFound
from habitd.store.events import Noted
from habitd.store.log import Log
from habitd.store.notes import Note
from habitd.store.reader import Reader
from habitd.store.rules import Meaning, Rule, described

LISTED = 50  # changed answers


@dataclass(frozen=True)
class Settled:
    note: Note
    problem: str | None = None  # why it is not the rule that it might have been


@dataclass
class Advice:
    config: Config
    log: Log
    reader: Reader
    intake: Intake
    cascades: Cascades
    policy: Policy
    _settling: dict[tuple[str, str], asyncio.Task[Settled]] = field(default_factory=dict)
    _settled: set[tuple[str, str]] = field(default_factory=set)  # so that each is sent once

    async def on_comment(self, agent: Agent, task: str, seconds: float) -> NoteReport | None:
        """As `on_note`, for a task's latest comment. None if that has been erased."""
        await agent.memory.current()
        catalogue = agent.memory.catalogue
        own = catalogue.comment_on(task)
        return await self.on_note(agent, catalogue.survivor(own.id), seconds) if own else None

    async def on_note(self, agent: Agent, id: str, seconds: float) -> NoteReport:
        """Reports within so many seconds. The larger model may go on writing after that."""
        if not (note := agent.memory.catalogue.notes.get(id)):
            raise NotFound(f"{agent.name} has no note {shorten(id)}")
        settled, found = Settled(note), Impact()
        if not (settling := self._settling.get(key := (agent.name, id))):
            settling = self._settling[key] = asyncio.create_task(self._settle(agent, settled.note))
            settling.add_done_callback(lambda _: self._settling.pop(key))
        with suppress(TimeoutError, HabitError):
            async with asyncio.timeout(seconds):
                settled = await asyncio.shield(settling)
                await self._try(agent, settled.note, found)
                return _report(agent, settled, found, complete=True)
        return _report(agent, settled, found, complete=False)

    async def on_draft(self, agent: Agent, noted: Noted) -> NoteReport:
        """What adding this note would do. Nothing is logged."""
        draft, found = Note(self.log.head.seq + 1, noted), Impact()
        await self._try(agent, (settled := await self._reread(agent, draft)).note, found)
        return _report(agent, settled, found, complete=True) | {"id": None}

    async def aclose(self) -> None:
        for task in (tasks := [*self._settling.values()]):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _try(self, agent: Agent, note: Note, found: Impact) -> None:
        if note.noted.rules:
            await impact.of_rules(agent, self.reader, note, found)
        else:
            await impact.of_tip(agent, self.policy, note, found)

    async def _settle(self, agent: Agent, note: Note) -> Settled:
        """Logs the note anew if its rules change, unless it has gone meanwhile."""
        if note.noted.dated or (agent.name, note.id) in self._settled:
            return Settled(note)
        new = await self._reread(agent, note)
        self._settled.add((agent.name, note.id))
        if new.note == note:
            return new
        await self.log.append()
        await agent.memory.current()
        catalogue = agent.memory.catalogue
        standing, erasing = catalogue.standing(note.id), self.intake.is_erasing(agent.name)
        if erasing or note.id not in catalogue.notes or standing.state != "live":
            return Settled(note)
        noted = new.note.noted.model_copy(update={"dated": note.rank})
        id = await curation.log_note(agent, self.log, noted)
        if standing.pinned:
            await curation.edit(agent, self.log, self.reader, id, "pin")
        return Settled(agent.memory.catalogue.notes[id], new.problem)

    async def _reread(self, agent: Agent, note: Note) -> Settled:
        """The note with the larger model's rules, and with none if a meaning cannot be judged."""
        noted, judge, problem = note.noted, agent.memory.checker.entailment, None
        try:
            if (rules := await self._written(agent, noted)) is not None and rules != noted.rules:
                noted = curation.with_rules(agent, noted, rules)
        except HabitError as error:
            problem = f"the larger model wrote no rule: {error}"
        meanings = [one for rule in noted.rules for one in rule.when if isinstance(one, Meaning)]
        try:
            if judge and meanings:  # which loads its model
                await asyncio.to_thread(judge.probability, noted.text, meanings[0].statement)
        except HabitError as error:
            noted, problem = curation.with_rules(agent, noted, ()), str(error)
        return Settled(Note(note.seq, noted), problem)

    async def _written(self, agent: Agent, noted: Noted) -> tuple[Rule, ...] | None:
        """The larger model's rules. It is not asked about those that were given as JSON."""
        if noted.level != "tip" or noted.text == described(noted.rules):
            return None
        case = curation.case_of(agent, self.reader, noted.task)
        reply = await self._ask(agent, writing.question(noted.text, case, agent.prompter.system))
        if reply is None:
            return None
        return await asyncio.to_thread(writing.read_reply, reply, case, agent.memory.checker)

    async def _ask(self, agent: Agent, question: str) -> str | None:
        """None if the agent has no larger model, or is kept local while others have one."""
        if cascade := self.cascades.get(agent.name):
            return await cascade.consult(writing.BRIEF, question)
        kept_local = self.cascades or self.config.upstream
        async with Mentor.open(None if kept_local else self.config.mentor) as mentor:
            if mentor and not (reply := await mentor.ask(writing.BRIEF, question)):
                raise HabitError(mentor.report().problem or "it gave no answer")
        return reply if mentor else None


def _report(agent: Agent, settled: Settled, found: Impact, *, complete: bool) -> NoteReport:
    note = settled.note
    report = NoteReport(
        id=note.id,
        rule=described(note.noted.rules) or None,
        rest=note.noted.rest,
        replaces=[one.id for one in impact.replaced_by(agent, note)],
        problem=settled.problem,
        complete=complete,
        answers=found.answers,
        tried=found.tried,
        changed=len(found.changes),
        contradicted=sum(one["verified"] for one in found.changes),
        changes=sorted(found.changes, key=lambda one: not one["verified"])[:LISTED],
        summary="",
    )
    return report | {"summary": " ".join(_sentences(report, note))}


def _sentences(report: NoteReport, note: Note) -> list[str]:
    rule, tried, changed = report["rule"], report["tried"], report["changed"]
    stays = f"This is no rule, so it stays a {note.noted.level}, which the model may not follow."
    said = [f"Rule: {rule}." if rule else stays]
    said += [f"Not part of the rule: {report['rest']}"] if report["rest"] else []
    said += [f"{report['problem'][0].upper()}{report['problem'][1:]}."] if report["problem"] else []
    said += [f"It replaces {', '.join(report['replaces'])}."] if report["replaces"] else []
    if tried:
        whose = f"your {tried} answers" if rule else f"the {tried} answers that are most like it"
        said.append(f"This changes {changed} of {whose}.")
    if not report["complete"]:
        said.append("There was no time to try it on more." if tried else "It has not been tried.")
    if contradicted := report["contradicted"]:
        effect = "which it now outranks" if rule else "and makes them worse"
        said.append(f"Warning: it disagrees with {contradicted} that you had verified, {effect}.")
    return said
