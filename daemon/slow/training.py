"""Preparing the trainer's job, and watching its process."""

import asyncio
import random
from collections.abc import Callable
from pathlib import Path

import numpy as np
from pydantic import JsonValue

from habitd.daemon import child
from habitd.daemon.agent.job import Example, Job, Progress
from habitd.daemon.agent.recall import nearest
from habitd.daemon.brake import Brake
from habitd.daemon.roster import Agent
from habitd.store.errors import HabitError
from habitd.store.experience import Memory
from habitd.store.vectors import Vector

MOST_EXAMPLES = 20_000

# glibc hands blocks back to the kernel, and torch then pays a page fault for each page of each
# activation, which costs a quarter of a step on a CPU. So all but the logits stay in the heap; and
# its caches of small blocks are off, as they would pin the gaps between the large ones.
KEEP_MEMORY = (
    "glibc.malloc.mmap_threshold=16000000:glibc.malloc.trim_threshold=4000000000:"
    "glibc.malloc.hugetlb=1:glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0"
)


async def examples(agent: Agent, share: float, rng: random.Random) -> tuple[Example, ...]:
    """Every verified answer that is not held out, with the neighbours that it may be shown."""
    index, prompter = await agent.bank.current(), agent.prompter
    memories: list[Memory] = []
    for page in index.trainable(share, MOST_EXAMPLES, rng):
        memories += page
        await asyncio.sleep(0)
    vectors = {memory.seq: index.vector(memory) for memory in memories}

    def build() -> tuple[Example, ...]:
        longest = prompter.spec.max_output_tokens + 1
        usable = [
            m for m in memories if prompter.fits(m.input) and len(prompter.completion(m)) <= longest
        ]
        return _with_neighbours(
            usable, [vectors[m.seq] for m in usable], 2 * prompter.spec.memories
        )

    return await asyncio.to_thread(build)


def _with_neighbours(
    memories: list[Memory], vectors: list[Vector], most: int
) -> tuple[Example, ...]:
    vectors_MD, draws_M = np.array(vectors), np.array([memory.draw for memory in memories])
    linked = []
    for memory, vector in zip(memories, vectors, strict=True):
        similarity_M = np.vecdot(vectors_MD, vector)
        # Each turn of a prompt is trained, so none may be another's twin in case or punctuation.
        similarity_M[draws_M == memory.draw] = -np.inf
        distinct: dict[float, int] = {}
        for place in nearest(similarity_M, most).tolist():
            distinct.setdefault(memories[place].draw, place)
        linked.append(Example(memory=memory, neighbours=tuple(distinct.values())))
    return tuple(linked)


async def run_trainer(
    job: Job, folder: Path, report: Callable[[Progress], None], brake: Brake
) -> dict[str, JsonValue]:
    """Leaves the adapter's files in the folder, and returns the trainer's figures."""
    (folder / "job.json").write_text(job.model_dump_json(by_alias=True), encoding="utf-8")
    process = await child.spawn("habitd.trainer", folder, GLIBC_TUNABLES=KEEP_MEMORY)
    stdin = process.stdin
    assert stdin and process.stdout
    brake.attach(process, lambda seconds: stdin.write(f"{seconds:.3f}\n".encode()))
    try:
        async with brake.timeout(job.recipe.minutes * 120 + 600):
            async for line in process.stdout:
                progress = Progress.model_validate_json(line)
                if progress.error:
                    raise HabitError(f"training failed: {progress.error}")
                if progress.report is not None:
                    return progress.report
                report(progress)
        code = await process.wait()
        hint = "it was killed, perhaps for lack of memory" if code == -9 else "its log says why"
        raise HabitError(f"the trainer stopped with status {code}: {hint}")
    except TimeoutError:
        raise HabitError("the trainer ran far past its minutes, and was stopped") from None
    finally:
        await child.end(process)
