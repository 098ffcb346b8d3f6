"""One job, from loading the model to the adapter's files."""

import resource
from collections.abc import Callable
from pathlib import Path

import torch
import transformers
from pydantic import JsonValue
from tokenizers import Tokenizer

from habitd.daemon.agent.chat import Chat
from habitd.daemon.agent.job import Job, Progress, Stage
from habitd.daemon.agent.prompt import Prompter
from habitd.daemon.policy.placement import training_bytes
from habitd.daemon.policy.vocabulary import Vocabulary
from habitd.store.errors import HabitError
from habitd.trainer.export import save
from habitd.trainer.loop import train
from habitd.trainer.student import Student, choose_device, has_bf16


def run(
    job: Job,
    folder: Path,
    clock: Callable[[], float],
    report: Callable[[Progress], None],
    wait: Callable[[], Stage],
) -> dict[str, JsonValue]:
    def begin(done: float) -> Stage:
        save(student, folder)
        report(Progress(stage="evolving knowledge", done=done, checkpoint=True))
        return wait()

    budget = job.recipe.minutes * 60
    try:
        student, prompter = load(job)
        # Loading counts against the budget, but may not use up more than half of it.
        seconds = max(budget - clock(), budget / 2)
        figures = train(job, student, prompter, folder, seconds, report, clock, begin)
    except torch.OutOfMemoryError:
        raise HabitError(
            "the GPU ran out of memory, even with the smallest batch: lower model.gpu_layers "
            'or max_prompt_tokens, or set train.device = "cpu"'
        ) from None
    save(student, folder)
    return {
        "device": str(student.device),
        "bf16": student.dtype == torch.bfloat16,
        "minutes": round(clock() / 60, 2),
        "peak_mb": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6),
        **figures,
    }


def load(job: Job) -> tuple[Student, Prompter]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(job.recipe.seed)
    torch.set_num_threads(job.threads)

    vocabulary = Vocabulary(job.gguf)
    _check_same_vocabulary(vocabulary, job)
    prompter = Prompter(job.agent, job.spec, Chat(vocabulary), job.tools)
    parameters = sum(shard.stat().st_size for shard in job.base.glob("model*.safetensors")) // 2
    device = choose_device(job.recipe.device, training_bytes(parameters))
    bf16, parent = has_bf16(device), job.checkpoint or job.parent
    return Student(job.base, device, rank=job.recipe.rank, parent=parent, bf16=bf16), prompter


def _check_same_vocabulary(vocabulary: Vocabulary, job: Job) -> None:
    """The GGUF's token ids go straight into torch, so they must mean the same there."""
    theirs = Tokenizer.from_file(str(job.base / "tokenizer.json")).get_vocab(
        with_added_tokens=False
    )
    for spelling, token in theirs.items():
        if token >= vocabulary.size or vocabulary.spelling(token) != spelling:
            raise HabitError(
                f"model.gguf and model.base have different vocabularies (token {token}): "
                "set model.base to the model that the GGUF was made from"
            )
