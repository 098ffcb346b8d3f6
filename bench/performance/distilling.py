"""Examples a minute of on-policy distillation, beside TRL's SDFT trainer.

Both go on from the same adapter, or the base model's rambling would be what is timed. For each
example both sample once, score that with a teacher who sees the verified answer, and learn from it.
"""

import asyncio
import json
import random
import sys
import time
from pathlib import Path

from common import processes
from common.harness import Stream
from habitd.daemon.config.job import TrainingJob
from habitd.daemon.config.load import load
from habitd.daemon.learning.cycle import Cycle
from habitd.daemon.learning.trainer_process import KEEP_MEMORY
from habitd.daemon.models.base import BATCH
from habitd.daemon.models.template import ChatTemplate
from habitd.daemon.server.app import Core

STEPS = 5  # the first is not timed


def measure(stream: Stream, data: Path) -> dict[str, float]:
    python = processes.peers_python()
    with processes.scratch(stream, data) as path:
        asyncio.run(_write_jobs(path, stream.agent))
        allocator = {"GLIBC_TUNABLES": KEEP_MEMORY}  # it helps TRL too
        ours = processes.json_from(sys.executable, "-m", __name__, path.parent, **allocator)
        theirs = processes.json_from(python, "-m", "performance.trl_sdft", path.parent, **allocator)
    rate, peer_rate = (60 * BATCH * (STEPS - 1) / (ends[-1] - ends[0]) for ends in (ours, theirs))
    return {"train_ratio": rate / peer_rate, "train_rate": rate, "peer_train_rate": peer_rate}


async def _write_jobs(path: Path, name: str) -> None:
    async with Core.open(load(path)) as core:
        agent = core.agents[name]
        job, _ = await Cycle(core.services, agent).build()
        tasks, prompter = [e.memory for e in job.examples[: BATCH * STEPS]], agent.prompter
        if len(tasks) < BATCH * STEPS:
            sys.exit(f"timing the trainer takes {BATCH * STEPS} examples, and there are fewer")
        template = core.runtime.tokens
        assert isinstance(template, ChatTemplate)
        text, rows = template.tokenizer.decode, []
        for task in tasks:
            student = template.encode(prompter.prompt(task.input))
            extra = template.encode(prompter.prompt(task.input, [task]))[len(student) :]
            rows.append({"prompt": text(student), "privileged_context": text(extra)})
        answers = (template.completion(agent.format.write(task.answer)) for task in tasks)
        peer = {
            "rows": rows,
            "batch": BATCH,
            "longest": 2 * max(map(len, answers)) + 8,
            "stop": template.stop,
            **job.model_dump(mode="json", include={"base", "parent", "threads", "recipe"}),
        }
    (path.parent / "job.json").write_text(job.model_dump_json(by_alias=True), "utf-8")
    (path.parent / "peer.json").write_text(json.dumps(peer))


def _ours(folder: Path) -> list[float]:
    """Distils from verified answers, on right samples too. Returns when each step ended."""
    from habitd.trainer.distill.teachers import AnswerTeacher
    from habitd.trainer.model.sampler import Sampler
    from habitd.trainer.model.updates import Updater
    from habitd.trainer.run import load

    job = TrainingJob.model_validate_json((folder / "job.json").read_bytes())
    student, prompter = load(job)
    rng, updater = random.Random(0), Updater(student)
    rollouts = AnswerTeacher(job, student, prompter, Sampler(job, student, folder, rng), rng)
    ends = []
    for start in range(0, BATCH * STEPS, BATCH):
        samples = rollouts.sample([e.memory for e in job.examples[start : start + BATCH]])
        updater.step(
            [[target] for target in rollouts.score(samples)], job.recipe.learning_rate / 10
        )
        ends.append(time.perf_counter())
    return ends


if __name__ == "__main__":
    print(json.dumps(_ours(Path(sys.argv[1]))))
