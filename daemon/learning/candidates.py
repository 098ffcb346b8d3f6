"""From a trainer's files to a candidate adapter, wherever it was trained."""

import asyncio
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from habitd.daemon.agent.agent import Agent
from habitd.daemon.config.job import OnProgress, Progress
from habitd.daemon.config.report import RetrieverReport, TrainingReport
from habitd.daemon.evaluation.gate import compare_retrievers
from habitd.daemon.models.embedder import Embedder
from habitd.store import adapters
from habitd.store.events import Lineage, Retriever, Trained
from habitd.store.folder import Folder


@contextmanager
def job_folder(data: Folder) -> Iterator[Path]:
    """An empty folder for the trainer. It is removed afterwards, as it holds the owner's text."""
    shutil.rmtree(data.jobs, ignore_errors=True)  # left by a crash
    data.jobs.mkdir()
    try:
        yield data.jobs
    finally:
        shutil.rmtree(data.jobs, ignore_errors=True)


async def register_candidate(
    agent: Agent,
    embedder: Embedder,
    folder: Path,
    lineage: Lineage,
    figures: TrainingReport,
    report: OnProgress,
    evolved: tuple[str, ...] = (),
) -> Trained:
    """Installs the folder's adapter, and its retriever if that passes its test.

    Returns the event to log, from which on the retriever is served.
    """
    retriever = None
    if (weights := folder / adapters.RETRIEVER).exists():
        report(Progress(stage="testing the retriever"))
        verdict = await compare_retrievers(agent, await asyncio.to_thread(embedder.tuned, weights))
        tested = (figures.retriever or RetrieverReport()).model_copy(update=asdict(verdict))
        figures = figures.model_copy(update={"retriever": tested})
        if verdict.kept:
            retriever = Retriever(sha256=adapters.sha256(weights), embedder=embedder.identity)
        else:
            weights.unlink()
    adapter = f"v{len(agent.adapters.all()) + 1}"
    return Trained(
        **lineage.model_dump(include=set(Lineage.model_fields)),
        adapter=adapter,
        sha256=await asyncio.to_thread(agent.adapters.install, adapter, folder),
        retriever=retriever,
        evolved=evolved,
        report=figures.model_dump(),
    )
