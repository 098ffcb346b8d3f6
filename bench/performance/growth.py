"""Recall, start-up and memory, with 10,000 memories and with 100,000.

No stream has that many rows, so each memory's vector is a real row's, blended with two others.
"""

import asyncio
import tempfile
import time
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median

import numpy as np

from common import processes
from common.harness import Stream
from habitd.daemon.config.load import load
from habitd.daemon.memory.projection import Projection
from habitd.daemon.models.embedder import OnnxEmbedder
from habitd.daemon.server.app import Core
from habitd.store.events import Imported
from habitd.store.folder import Folder
from habitd.store.log import Log
from habitd.store.outputs import Output
from habitd.store.reader import Reader

SIZES, REAL_ROWS, QUERIES, STARTS = (10_000, 100_000), 3000, 200, 3


@dataclass(frozen=True)
class Blends:
    """Stands in for the embedder. A memory's text ends in its number."""

    identity: str
    width: int
    vectors_MD: np.ndarray

    def embed(self, text: str) -> np.ndarray:
        return self.vectors_MD[int(text.rpartition(" ")[2])]


def measure(stream: Stream) -> dict[str, float]:
    embedder = OnnxEmbedder(load(stream.folder / "config.toml").model.embedder)
    rows = stream.rows("train", REAL_ROWS)
    real_RD = np.array([embedder.embed(row["input"]) for row in rows])
    others_2M = np.random.default_rng(0).integers(len(rows), size=(2, max(SIZES)))
    vectors_MD = real_RD[np.arange(max(SIZES)) % len(rows)] + 0.3 * real_RD[others_2M].sum(axis=0)
    vectors_MD /= np.linalg.norm(vectors_MD, axis=1, keepdims=True)
    blends = Blends(embedder.identity, embedder.width, vectors_MD)
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch, str(size)) for size in SIZES]
        for folder, size in zip(folders, SIZES, strict=True):
            asyncio.run(_fill(Folder(folder), stream.agent, rows, size, blends))
        return asyncio.run(_recall(stream, folders, vectors_MD)) | _start(stream, folders)


async def _fill(folder: Folder, agent: str, rows: list[dict], size: int, blends: Blends) -> None:
    def example(n: int) -> Imported:
        row = rows[n % len(rows)]
        return Imported(
            agent=agent, id=str(n), input=f"{row['input']} {n}", expected=Output.of(row["expected"])
        )

    with folder.locked():
        async with Log.open(folder) as log:
            await log.append(*map(example, range(size)))
        with (
            closing(Reader(folder.log)) as reader,
            closing(Projection(folder, reader, blends)) as lance,
        ):
            await lance.catch_up()


async def _recall(stream: Stream, folders: list[Path], vectors_MD: np.ndarray) -> dict[str, float]:
    """Times the way from a task's vector to its neighbours' text. Embedding is left out."""
    async with AsyncExitStack() as stack:
        memories = []
        for folder in folders:
            opening = Core.open(load(stream.folder / "config.toml", folder))
            memories.append((await stack.enter_async_context(opening)).agents[stream.agent].memory)
        small, large, found = [], [], []
        for row in stream.rows("test", QUERIES):
            vector = await memories[0].embed(row["input"])
            for memory, seconds in zip(memories, (small, large), strict=True):
                start = time.perf_counter()
                recall = (await memory.current()).recall(row["input"], vector)
                seconds.append(time.perf_counter() - start)
            exact = np.argsort(-np.vecdot(vectors_MD, vector))[:10].tolist()
            found.append(len({int(m.task) for m in recall.neighbours} & set(exact)) / 10)
    return {
        "recall_growth": median(large) / median(small),
        "recall_found": fmean(found),
        "recall_small_ms": 1000 * median(small),
        "recall_large_ms": 1000 * median(large),
    }


def _start(stream: Stream, folders: list[Path]) -> dict[str, float]:
    small, large = [], []
    for _ in range(STARTS):
        for folder, seconds in zip(folders, (small, large), strict=True):
            with processes.daemon(stream, folder) as daemon:
                seconds.append(daemon.started)
                daemon.ask("Hello")
                megabytes = daemon.megabytes()
    return {
        "start_growth": median(large) / median(small),
        "start_small_s": median(small),
        "start_large_s": median(large),
        "daemon_large_mb": megabytes,
    }
