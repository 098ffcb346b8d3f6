"""The handlers of the command line's requests, and their internal routes."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

from pydantic_core import to_jsonable_python
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from habitd.daemon.agent import payloads
from habitd.daemon.agent.payloads import MemoryDetail, MemoryEntry, json_of, parse, validate
from habitd.daemon.config.job import Progress
from habitd.daemon.config.report import Estimate
from habitd.daemon.evaluation import arms
from habitd.daemon.evaluation.evaluator import Evaluator
from habitd.daemon.evaluation.online import OnlineAccuracy
from habitd.daemon.learning import jobs
from habitd.daemon.learning.cycle import Cycle
from habitd.daemon.learning.estimate import estimate
from habitd.daemon.learning.knowledge import exchange
from habitd.daemon.learning.results import JobState
from habitd.daemon.models.coverage import MULTILINGUAL
from habitd.daemon.server.app import Core
from habitd.daemon.server.http import requests
from habitd.daemon.server.http.auth import OWNER, Access, body_text
from habitd.daemon.tasks import curation, explain
from habitd.daemon.tasks.intake import checked_example
from habitd.daemon.tasks.preview import first_rows
from habitd.store.errors import Conflict, NotFound
from habitd.store.history import History

R = TypeVar("R")
Handler = Callable[["Control", Any], Awaitable[R]]

HANDLERS: dict[type[requests.Request[Any]], Handler[Any]] = {}


def handles(kind: type[requests.Request[R]]) -> Callable[[Handler[R]], None]:
    """Registers a method of `Control`, which mypy then holds to the request's reply type."""

    def register(handler: Handler[R]) -> None:
        HANDLERS[kind] = handler

    return register


class Control:
    def __init__(self, core: Core, outages: Callable[[], list[str]] = list) -> None:
        self._core, self._agents, self._outages = core, core.agents, outages

    async def call(self, request: requests.Request[R]) -> R:
        handler: Handler[R] = HANDLERS[type(request)]
        return await handler(self, request)

    @handles(requests.Status)
    async def _status(self, asked: requests.Status) -> requests.StatusReply:
        status = await self._core.status()
        return asked.read_reply(status | {"problems": self._outages() + status["problems"]})

    @handles(requests.Rebuild)
    async def _rebuild(self, asked: requests.Rebuild) -> requests.Rebuilt:
        return asked.read_reply(await self._core.rebuild())

    @handles(requests.Forget)
    async def _forget(self, asked: requests.Forget) -> requests.ErasurePlan:
        target = parse(payloads.ForgetIn, asked.model_dump(exclude={"agent"}))
        return asked.read_reply(await self._core.eraser.forget(asked.agent, target))

    @handles(requests.ForgetExpired)
    async def _forget_expired(self, asked: requests.ForgetExpired) -> requests.ErasurePlan:
        eraser, retention = self._core.eraser, self._core.config.retention
        return asked.read_reply(await eraser.forget_expired(retention, confirm=asked.confirm))

    @handles(requests.ForgetUnused)
    async def _forget_unused(self, asked: requests.ForgetUnused) -> requests.ErasurePlan:
        seeds = await self._core.unused.seeds(asked.agent)
        return asked.read_reply(await self._core.eraser.forget_events(seeds, confirm=asked.confirm))

    @handles(requests.RenameAgent)
    async def _rename_agent(self, asked: requests.RenameAgent) -> requests.Renamed:
        tasks = await self._core.renamer.agent(_text(asked.old), _text(asked.new))
        return {"tasks": tasks, "rolled_back": []}

    @handles(requests.RenameLabel)
    async def _rename_label(self, asked: requests.RenameLabel) -> requests.Renamed:
        old, new = _text(asked.old), _text(asked.new)
        tasks, adapters = await self._core.renamer.label(asked.agent, old, new)
        self._core.accuracy = OnlineAccuracy(self._core.reader)  # a merge changes past grades
        return {"tasks": tasks, "rolled_back": adapters}

    @handles(requests.GetErasure)
    async def _erasure(self, asked: requests.GetErasure) -> Progress | None:
        return self._core.eraser.progress()

    @handles(requests.Review)
    async def _review(self, asked: requests.Review) -> None:
        await self._core.reviewer.try_to_catch_up()

    @handles(requests.GetOutputFormat)
    async def _output_format(self, asked: requests.GetOutputFormat) -> str:
        return self._agents[asked.agent].spec.output

    @handles(requests.CoversLanguage)
    async def _covers_language(self, asked: requests.CoversLanguage) -> bool:
        if self._core.config.model.embedder == MULTILINGUAL:
            return True
        return await asyncio.to_thread(self._core.runtime.embedder.covers, asked.texts)

    @handles(requests.ImportExamples)
    async def _import_examples(self, asked: requests.ImportExamples) -> requests.ImportCounts:
        agent = self._agents[asked.agent]
        counts = await self._core.intake.examples(agent, asked.rows, dry_run=asked.dry_run)
        if not asked.dry_run:
            await self._core.reviewer.try_to_catch_up()
            await agent.memory.current()
        return asked.read_reply(asdict(counts))

    @handles(requests.CheckExample)
    async def _check_example(self, asked: requests.CheckExample) -> None:
        agent = self._agents[asked.agent]
        await agent.check_by_running(checked_example(agent, asked.row).expected)

    @handles(requests.Learn)
    async def _learn(self, asked: requests.Learn) -> bool:
        agent, intake = self._agents[asked.agent], self._core.intake
        example = checked_example(agent, asked.row)
        task = payloads.TaskIn(input=example.input, subject=example.subject)
        receipt = intake.task(agent, task, unattended=True)
        await receipt.durable
        episode = (await self._core.workers.finished(agent.name, receipt.id)).episode
        assert episode
        score = await agent.grade(example.input, episode.output, example.expected)
        correct = agent.is_correct(score, episode.output, example.expected)
        # Partial credit is no reward: above 0.5, that would make the answer a verified one.
        reward = None if asked.reveal and score and not correct else float(correct)
        expected = example.expected.value if asked.reveal else None
        feedback = payloads.FeedbackIn(id=receipt.id, reward=reward, expected=expected)
        await intake.feedback(agent, feedback, unattended=True).durable
        await self._core.reviewer.try_to_catch_up()
        return correct

    @handles(requests.Evaluate)
    async def _evaluate(self, asked: requests.Evaluate) -> list[payloads.Score]:
        agent = self._agents[asked.agent]
        examples = (checked_example(agent, row) for row in asked.rows)
        batch = [(one.input, one.expected) for one in examples]
        return await arms.score(agent, self._core.runtime.background, asked.arm, batch)

    @handles(requests.ListHeldOut)
    async def _list_held_out(self, asked: requests.ListHeldOut) -> list[str]:
        return [task.id for task in (await self._evaluator(asked.agent)).tasks]

    @handles(requests.EvaluateHeldOut)
    async def _evaluate_held_out(self, asked: requests.EvaluateHeldOut) -> list[payloads.Score]:
        return await arms.score_held_out(
            await self._evaluator(asked.agent), asked.arm, asked.memories
        )

    @handles(requests.ExportDataset)
    async def _export_dataset(self, asked: requests.ExportDataset) -> payloads.Dataset:
        return await explain.dataset(self._agents[asked.agent], self._core.reader)

    @handles(requests.ExportNotes)
    async def _export_notes(self, asked: requests.ExportNotes) -> list[dict[str, Any]]:
        agent = self._agents[asked.agent]
        await self._core.reviewer.try_to_catch_up()
        return await exchange.export_notes(agent)

    @handles(requests.ImportNotes)
    async def _import_notes(self, asked: requests.ImportNotes) -> requests.ImportCounts:
        agent, log = self._agents[asked.agent], self._core.log
        counts = await exchange.import_notes(agent, log, asked.notes, dry_run=asked.dry_run)
        return asked.read_reply(counts)

    @handles(requests.ListVersions)
    async def _versions(self, asked: requests.ListVersions) -> list[requests.KnowledgeVersion]:
        await (memory := self._agents[asked.agent].memory).current()
        dumps = (one.model_dump(exclude={"kind", "agent"}) for one in memory.versions.history)
        return asked.read_reply([{"version": n, **one} for n, one in enumerate(dumps, 1)])

    @handles(requests.ListMemories)
    async def _memories(self, asked: requests.ListMemories) -> list[MemoryEntry]:
        return await self._inspector(asked.agent).listing(
            asked.level,
            asked.search and _text(asked.search),
            everything=asked.everything,
            limit=asked.limit,
            invented=asked.invented,
        )

    @handles(requests.ShowMemory)
    async def _show_memory(self, asked: requests.ShowMemory) -> MemoryDetail:
        return await self._inspector(asked.agent).show(_id(asked.id))

    @handles(requests.AddNote)
    async def _add_note(self, asked: requests.AddNote) -> MemoryDetail:
        agent, core = self._agents[asked.agent], self._core
        id = await curation.add(agent, core.log, core.reader, _text(asked.text), asked.level)
        if asked.pin:
            await curation.edit(agent, core.log, core.reader, id, "pin")
        return await self._inspector(asked.agent).show(id)

    @handles(requests.RewriteNote)
    async def _rewrite_note(self, asked: requests.RewriteNote) -> MemoryDetail:
        agent, core = self._agents[asked.agent], self._core
        id = await curation.rewrite(agent, core.log, core.reader, _id(asked.id), _text(asked.text))
        return await self._inspector(asked.agent).show(id)

    @handles(requests.TryNote)
    async def _try_note(self, asked: requests.TryNote) -> payloads.NoteReport:
        agent, core = self._agents[asked.agent], self._core
        if asked.id:
            return await core.advice.on_note(agent, _id(asked.id), asked.wait)
        draft = await curation.draft(agent, core.reader, _text(asked.text), asked.level)
        return await core.advice.on_draft(agent, draft)

    @handles(requests.EditMemory)
    async def _edit_memory(self, asked: requests.EditMemory) -> MemoryDetail:
        agent, core = self._agents[asked.agent], self._core
        await curation.edit(agent, core.log, core.reader, _id(asked.id), asked.action)
        return await self._inspector(asked.agent).show(asked.id)

    @handles(requests.Maintain)
    async def _maintain(self, asked: requests.Maintain) -> requests.Maintained:
        await self._core.reviewer.review(agent := self._agents[asked.agent])
        done = await self._core.reviewer.maintain(agent, asked.replays)
        return {
            "replayed": done["replay"],
            "looked_up": done["look-up"],
            "merged": done["merge"],
            "retired": done["retire"],
        }

    @handles(requests.ResolveTask)
    async def _resolve_task(self, asked: requests.ResolveTask) -> str:
        name, reader = self._agents[asked.agent].name, self._core.reader
        if asked.id != "last" or reader.task(name, asked.id):
            return asked.id
        if not (latest := reader.answered(name, 1)):
            raise NotFound(f"{name} has answered nothing yet, so there is no last task")
        return latest[0].id

    @handles(requests.PreviewRows)
    async def _preview_rows(self, asked: requests.PreviewRows) -> payloads.Preview | None:
        spec, task = self._agents[asked.agent].spec, self._core.reader.task(asked.agent, asked.id)
        answered = task and task.episode and task.episode.output
        query = (asked.corrected and task and task.expected) or answered
        if not (query and spec.output == "sql" and spec.database):
            return None
        return await asyncio.to_thread(first_rows, spec.database, str(query))

    @handles(requests.Why)
    async def _why(self, asked: requests.Why) -> payloads.Trace:
        return await self._inspector(asked.agent).why(_id(asked.id), History(self._core.folder.log))

    @handles(requests.Train)
    async def _train(self, asked: requests.Train) -> None:
        self._start(asked.agent, jobs.TrainJob(asked.minutes, asked.quick))

    @handles(requests.QuickStart)
    async def _quick_start(self, asked: requests.QuickStart) -> None:
        self._start(asked.agent, jobs.QuickStartJob())

    @handles(requests.Practise)
    async def _practise(self, asked: requests.Practise) -> None:
        self._start(asked.agent, jobs.PractiseJob(asked.minutes, asked.train))

    @handles(requests.Evolve)
    async def _evolve(self, asked: requests.Evolve) -> None:
        self._start(asked.agent, jobs.EvolveJob(asked.minutes))

    @handles(requests.Calibrate)
    async def _calibrate(self, asked: requests.Calibrate) -> None:
        self._start(asked.agent, jobs.CalibrateJob())

    @handles(requests.Gate)
    async def _gate(self, asked: requests.Gate) -> None:
        if not (gate := await jobs.pending_gate(self._core.reader, self._agents[asked.agent])):
            raise Conflict(f"no adapter of {asked.agent} is waiting for the gate")
        self._start(asked.agent, gate)

    @handles(requests.ExportJob)
    async def _export_job(self, asked: requests.ExportJob) -> None:
        self._start(asked.agent, jobs.ExportJob(self._transit(asked), asked.minutes))

    @handles(requests.ImportJob)
    async def _import_job(self, asked: requests.ImportJob) -> None:
        self._start(asked.agent, jobs.ImportJob(self._transit(asked)))

    @handles(requests.GetJob)
    async def _job(self, asked: requests.GetJob) -> JobState | None:
        return self._core.scheduler.states.get(self._agents[asked.agent].name)

    @handles(requests.EstimateTraining)
    async def _estimate(self, asked: requests.EstimateTraining) -> Estimate:
        agent = self._agents[asked.agent]
        job, _ = await Cycle(self._core.services, agent).build(asked.minutes)
        return estimate(agent, job)

    @handles(requests.ListAdapters)
    async def _adapters(self, asked: requests.ListAdapters) -> list[requests.AdapterEntry]:
        agent = self._agents[asked.agent]
        adapters, encoder = agent.adapters, agent.adapters.encoder()
        serving = adapters.serving().adapter, encoder and encoder.id
        shadowing = adapters.shadowing()
        return [
            {
                "adapter": one.id,
                "state": one.state,
                "serving": one.id in serving,
                "created": one.at,
                "parent": one.trained.parent,
                "tasks": len(one.trained.tasks),
                "training": one.trained.report,
                "provisional": one.verdict.provisional if one.verdict else None,
                "shadows": one.id == shadowing,
                "fixed": one.verdict.fixed if one.verdict else None,
                "broke": one.verdict.broke if one.verdict else None,
                "reason": one.verdict.reason if one.verdict else None,
            }
            for one in adapters.all("encoder" if asked.encoders else "adapter")
        ]

    @handles(requests.GetServedAdapter)
    async def _served_adapter(self, asked: requests.GetServedAdapter) -> requests.ServedAdapter:
        agent = self._agents[asked.agent]
        if not (adapter := agent.adapters.serving().adapter):
            raise NotFound(f"{agent.name} serves no adapter: `habitd train {agent.name}` makes one")
        folder = str(agent.adapters.home(adapter))
        return {"adapter": adapter, "folder": folder, "system": agent.prompter.system}

    @handles(requests.RollBack)
    async def _roll_back(self, asked: requests.RollBack) -> requests.RolledBack:
        withdrawn = await self._core.scheduler.roll_back(agent := self._agents[asked.agent])
        return {"rolled_back": withdrawn, "adapter": agent.adapters.serving().adapter}

    def _start(self, agent: str, job: jobs.Job) -> None:
        self._core.scheduler.start(self._agents[agent], job)

    def _transit(self, asked: requests.ExportJob | requests.ImportJob) -> Path:
        return self._core.folder.transit / asked.agent / Path(asked.folder).name

    async def _evaluator(self, name: str) -> Evaluator:
        agent = self._agents[name]
        return Evaluator(agent, await agent.memory.current(), self._core.runtime.background)

    def _inspector(self, agent: str) -> explain.MemoryInspector:
        return explain.MemoryInspector(self._agents[agent], self._core.reader)


def _id(id: str) -> str:
    return parse(payloads.IdIn, {"id": id}).id


def _text(text: str) -> str:
    return parse(payloads.NoteIn, {"text": text}).text


def control_routes(access: Access, control: Control) -> list[Route]:
    """Only the owner may call these, with the token that is in the data folder."""

    def route(kind: type[requests.Request[Any]]) -> Route:
        async def endpoint(request: Request) -> JSONResponse:
            if access.caller(request) is not OWNER:
                raise HTTPException(401, "this route is for the habitd command")
            body = json_of(await body_text(request, 1024 * payloads.MOST_BYTES))
            return JSONResponse(to_jsonable_python(await control.call(validate(kind, body))))

        return Route(kind.path(), endpoint, methods=["POST"])

    return [route(kind) for kind in HANDLERS]
