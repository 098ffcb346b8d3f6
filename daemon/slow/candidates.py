"""From a trainer's files to a candidate on the shelf, wherever it was trained."""

import asyncio
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from habitd.daemon.agent.job import Progress, Report
from habitd.daemon.gate.retrievers import weigh_retriever
from habitd.daemon.policy.embedder import Embedder
from habitd.daemon.roster import Agent
from habitd.store import adapters
from habitd.store.events import Lineage, Retriever, Trained
from habitd.store.folder import Folder


@contextmanager
def workroom(data: Folder) -> Iterator[Path]:
    shutil.rmtree(data.jobs, ignore_errors=True)  # left by a crash
    data.jobs.mkdir()
    try:
        yield data.jobs
    finally:
        shutil.rmtree(data.jobs, ignore_errors=True)  # it holds the owner's text


def learnt(agent: Agent, tasks: Collection[str], memories: Collection[str]) -> dict[str, Any]:
    notes = (id for id in agent.bank.catalogue.notes if id in memories)
    return {"tasks": tuple(sorted(tasks)), "notes": tuple(notes)}


async def shelve(
    agent: Agent,
    embedder: Embedder,
    folder: Path,
    lineage: Lineage,
    figures: dict[str, Any],
    report: Report,
) -> Trained:
    """A retriever stays only if it passes its test, and is served once the result is logged."""
    retriever = None
    if (weights := folder / adapters.RETRIEVER).exists():
        report(Progress(stage="testing the retriever"))
        finding = await weigh_retriever(agent, await asyncio.to_thread(embedder.tuned, weights))
        figures = figures | {"retriever": figures.get("retriever", {}) | asdict(finding)}
        if finding.kept:
            retriever = Retriever(sha256=adapters.sha256(weights), embedder=embedder.identity)
        else:
            weights.unlink()
    adapter = f"v{len(agent.shelf.all()) + 1}"
    return Trained(
        **lineage.model_dump(include=set(Lineage.model_fields)),
        adapter=adapter,
        sha256=await asyncio.to_thread(agent.shelf.install, adapter, folder),
        retriever=retriever,
        report=figures,
    )
