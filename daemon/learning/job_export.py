"""A cycle whose training runs on another machine. Its start and its gate stay here."""

import asyncio
import shutil
import sqlite3
import uuid
from contextlib import closing
from pathlib import Path

from habitd.daemon.agent.agent import Agent
from habitd.daemon.config.agent import AgentSpec, Evolve, Practice
from habitd.daemon.config.job import (
    GGUF,
    JOB,
    MODEL,
    PARENT,
    RESULT,
    JobBundle,
    JobReceipt,
    Progress,
    TrainingJob,
    read_bundle_file,
)
from habitd.daemon.config.report import TrainingReport
from habitd.daemon.learning.cycle import Cycle
from habitd.daemon.learning.results import CycleResult, ExportResult
from habitd.daemon.learning.services import Services
from habitd.daemon.learning.summary import distillation, parts_of_exported
from habitd.daemon.models import download
from habitd.daemon.models.gguf.families import Family
from habitd.daemon.models.gguf.lora import Lora
from habitd.daemon.outputs.sql import Database
from habitd.store import adapters
from habitd.store.errors import HabitError
from habitd.store.events import CycleRan, JobExported


async def export_job(cycle: Cycle, minutes: float | None, into: Path) -> ExportResult:
    """Builds a cycle's job, and writes all of its bundle but the models."""
    services = cycle.services
    await services.reviewer.try_to_catch_up()
    job, lineage = await cycle.build(minutes)
    Family.of(job.base)  # raises for a family whose adapter could not be imported
    cycle.report(Progress(stage="packing"))
    id, weights = uuid.uuid4().hex, await asyncio.to_thread(download.digest, job.base)
    bundled, model = await asyncio.to_thread(_bundled, job, into), services.config.model
    names = {"model": model.base, "embedder": model.embedder}
    bundle = JobBundle(id=id, weights=weights, job=bundled, **names)
    (into / JOB).write_text(bundle.model_dump_json(by_alias=True), encoding="utf-8")
    reports = parts_of_exported(job, services.reader)
    parts = {name: one.model_dump() for name, one in reports.items()}
    exported = JobExported(**lineage.model_dump(), job=id, weights=weights, parts=parts)
    await services.log.append(exported)
    return ExportResult(
        job=id,
        examples=len(job.examples),
        database=bool(job.spec.database),
    )


async def import_job(cycle: Cycle, folder: Path) -> CycleResult:
    """Converts the adapter of an exported job, and gates it. Its lineage is read from the log."""
    services, agent = cycle.services, cycle.agent
    result = read_bundle_file(JobReceipt, folder / RESULT)
    exported = _admitted(services, agent, result)
    cycle.report(Progress(stage="converting"))
    family = Family.of(await asyncio.to_thread(download.weights, services.config.model.base))
    lora, gguf = await asyncio.to_thread(Lora.read, folder), folder / adapters.SERVED
    try:
        await asyncio.to_thread(lora.write_gguf, family, gguf)
        await services.runtime.policy.prepare(agent.prompter.probe(str(gguf)))
    except (HabitError, ValueError) as error:
        raise HabitError(f"this adapter cannot be served on model.base: {error}") from None
    parts = exported.parts | {"distillation": distillation(result.report.open_tasks).model_dump()}
    figures = TrainingReport.model_validate(
        result.report.model_dump() | {"job": exported.job, "parts": parts}
    )
    candidate = await cycle.register(folder, exported, figures)
    latest = services.reader.cycles.last_cycle(agent.name) <= exported.saw
    ran = [CycleRan(agent=agent.name, saw=exported.saw, base=exported.base)] if latest else []
    await services.log.append(*ran, candidate)
    return await cycle.deploy(candidate)


def _admitted(services: Services, agent: Agent, result: JobReceipt) -> JobExported:
    """The record of the job's export. Raises if its adapter may not be imported."""
    if not (exported := services.reader.cycles.exported_job(agent.name, result.id)):
        raise HabitError(
            f"{agent.name} has no record of this job: something that it held was erased since, or "
            "it is another agent's or another data folder's. Delete it, and export a new one"
        )
    if exported.base != agent.adapters.base or exported.weights != result.weights:
        raise HabitError("this adapter was trained for another base model than the one in service")
    for one in agent.adapters.all():
        if TrainingReport.of(one.trained).job == exported.job:
            raise HabitError(f"this job was imported already, as {one.id}: export a new one")
        if one.id == exported.parent and one.state == "rolled back":
            raise HabitError(f"this adapter continues {one.id}, which was rolled back since")
    return exported


def _bundled(job: TrainingJob, into: Path) -> TrainingJob:
    """Copies the job's files into the bundle, and returns the job with paths relative to that.

    The sandbox and the mentor are left out: their settings hold secrets and reach real things.
    """
    if job.parent:
        (into / PARENT).mkdir()
        for name in (adapters.WEIGHTS, adapters.SETTINGS):
            shutil.copyfile(job.parent / name, into / PARENT / name)
    places = {
        "base": Path(MODEL),
        "gguf": Path(GGUF),
        "parent": job.parent and Path(PARENT),
    }
    bare = {"spec": _bundled_spec(job.spec, into), "setting": None, "mentor": None}
    bare["allowance"] = None
    return job.model_copy(update=places | bare)


def _bundled_spec(spec: AgentSpec, into: Path) -> AgentSpec:
    practice = spec.practice and Practice(environment=spec.practice.environment)
    changes: dict[str, object] = {"evolve": Evolve(), "practice": practice, "upstream": None}
    for key in ("tools", "json_schema"):
        if source := getattr(spec, key):
            shutil.copyfile(source, into / f"{key}.json")
            changes[key] = Path(f"{key}.json")
    if spec.database:
        changes["database"] = name = Path("database.sqlite")
        with closing(sqlite3.connect(into / name)) as copy:
            Database(spec.database).copy_to(copy)
    return spec.model_copy(update=changes)
