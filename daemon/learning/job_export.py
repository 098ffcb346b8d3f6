"""A cycle whose training runs on another machine. Its start and its gate stay here."""

import asyncio
import shutil
import sqlite3
import uuid
from contextlib import closing
from pathlib import Path

from pydantic import JsonValue

from habitd.daemon.agent.agent import Agent
from habitd.daemon.config.agent import AgentSpec, Evolve, Practice
from habitd.daemon.config.job import (
    EMBEDDER,
    GGUF,
    JOB,
    MODEL,
    PARENT,
    RESULT,
    JobBundle,
    JobReceipt,
    OnProgress,
    Progress,
    TrainingJob,
    read_bundle_file,
)
from habitd.daemon.learning import summary
from habitd.daemon.learning.cycle import Cycle, Verdict, register_candidate
from habitd.daemon.models import download
from habitd.daemon.models.gguf.families import Family
from habitd.daemon.models.gguf.lora import Lora
from habitd.store import adapters
from habitd.store.errors import HabitError
from habitd.store.events import CycleRan, JobExported
from habitd.store.reader import read_only


async def export_job(
    cycle: Cycle, agent: Agent, minutes: float | None, into: Path, report: OnProgress
) -> Verdict:
    """Writes all of the parcel but its models."""
    await cycle.reviewer.try_to_catch_up()
    job, lineage = await cycle.job(agent, minutes)
    Family.of(job.base)  # or it would fail only there
    report(Progress(stage="packing"))
    id, weights = uuid.uuid4().hex, await asyncio.to_thread(download.digest, job.base)
    packed, model = await asyncio.to_thread(_packed, job, into), cycle.config.model
    names = {"model": model.base, "embedder": model.embedder}
    whole = JobBundle(id=id, weights=weights, job=packed, **names)
    (into / JOB).write_text(whole.model_dump_json(by_alias=True), encoding="utf-8")
    ran = summary.of_shipped(job, cycle.reader)
    await cycle.log.append(JobExported(**lineage.model_dump(), job=id, weights=weights, parts=ran))
    exported: dict[str, JsonValue] = {
        "job": id,
        "examples": len(job.examples),
        "retriever": bool(job.embedder),
        "database": bool(job.spec.database),
    }
    return Verdict("its job was exported", job=exported)


async def import_job(cycle: Cycle, agent: Agent, folder: Path, report: OnProgress) -> Verdict:
    """What the job held is read from the log, and the file to serve is made here."""
    result = read_bundle_file(JobReceipt, folder / RESULT)
    shipped = _admitted(cycle, agent, result)
    report(Progress(stage="converting"))
    family = Family.of(await asyncio.to_thread(download.weights, cycle.config.model.base))
    lora, gguf = await asyncio.to_thread(Lora.read, folder), folder / adapters.SERVED
    try:
        await asyncio.to_thread(lora.write_gguf, family, gguf)
        await cycle.runtime.policy.prepare(agent.prompter.probe(str(gguf)))
    except (HabitError, ValueError) as error:
        raise HabitError(f"this adapter cannot be served on model.base: {error}") from None
    figures = result.report | {"job": shipped.job, "parts": shipped.parts}
    candidate = await register_candidate(
        agent, cycle.runtime.embedder, folder, shipped, figures, report
    )
    latest = cycle.reader.cycles.last_cycle(agent.name) <= shipped.saw
    ran = [CycleRan(agent=agent.name, saw=shipped.saw, base=shipped.base)] if latest else []
    await cycle.log.append(*ran, candidate)
    return await cycle.judge(agent, candidate, report)


def _admitted(cycle: Cycle, agent: Agent, result: JobReceipt) -> JobExported:
    if not (shipped := cycle.reader.cycles.shipment(agent.name, result.id)):
        raise HabitError(
            f"{agent.name} has no record of this job: something that it held was erased since, or "
            "it is another agent's or another data folder's. Delete it, and export a new one"
        )
    if shipped.base != agent.adapters.base or shipped.weights != result.weights:
        raise HabitError("this adapter was trained for another base model than the one in service")
    for one in agent.adapters.all():
        if one.trained.report.get("job") == shipped.job:
            raise HabitError(f"this job was imported already, as {one.id}: export a new one")
        if one.id == shipped.parent and one.state == "rolled back":
            raise HabitError(f"this adapter continues {one.id}, which was rolled back since")
    return shipped


def _packed(job: TrainingJob, into: Path) -> TrainingJob:
    """Without the sandbox and the mentor, whose settings hold secrets and reach real things."""
    if job.parent:
        (into / PARENT).mkdir()
        for name in (adapters.WEIGHTS, adapters.SETTINGS):
            shutil.copyfile(job.parent / name, into / PARENT / name)
    places = {
        "base": Path(MODEL),
        "gguf": Path(GGUF),
        "parent": job.parent and Path(PARENT),
        "embedder": job.embedder and Path(EMBEDDER),
    }
    bare = {"spec": _spec(job.spec, into), "setting": None, "mentor": None}
    return job.model_copy(update=places | bare)


def _spec(spec: AgentSpec, into: Path) -> AgentSpec:
    practice = spec.practice and Practice(environment=spec.practice.environment)
    changes: dict[str, object] = {"evolve": Evolve(), "practice": practice}
    for key in ("tools", "json_schema"):
        if source := getattr(spec, key):
            shutil.copyfile(source, into / f"{key}.json")
            changes[key] = Path(f"{key}.json")
    if spec.database:
        changes["database"] = name = Path("database.sqlite")
        with closing(read_only(spec.database)) as live, closing(sqlite3.connect(into / name)) as db:
            live.backup(db)
    return spec.model_copy(update=changes)
