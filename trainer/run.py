"""One job, from loading the model to the adapter's files."""

import resource
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer

from habitd.daemon.config.job import OnProgress, Progress, Stage, TrainingJob
from habitd.daemon.config.report import TrainingReport
from habitd.daemon.models.llama.vocabulary import Vocabulary
from habitd.daemon.models.template import ChatTemplate
from habitd.store.errors import HabitError
from habitd.trainer.distributed import SINGLE_PROCESS, ProcessGroup
from habitd.trainer.export import save
from habitd.trainer.loop import train
from habitd.trainer.model.device import Chosen, claim, needed_bytes
from habitd.trainer.model.student import Student, has_bf16
from habitd.trainer.model.tokens import TokenPrompter


def run(
    job: TrainingJob,
    folder: Path,
    clock: Callable[[], float],
    report: OnProgress,
    wait: Callable[[], Stage] | None = None,
    processes: ProcessGroup = SINGLE_PROCESS,
) -> TrainingReport:
    """Leaves the adapter in `folder`, which no process may share."""

    def begin(done: float) -> Stage:
        assert wait
        save(student, folder)
        report(Progress(stage="evolving knowledge", done=done, checkpoint=True))
        return wait()

    budget = job.recipe.minutes * 60
    try:
        chosen = _device(job, processes)
        student, prompter = load(job, processes, chosen.device)
        # Loading counts against the budget, but may not use up more than half of it.
        seconds = max(budget - clock(), budget / 2)
        trained = train(job, student, prompter, folder, seconds, report, clock, begin, processes)
    except torch.OutOfMemoryError:
        raise HabitError(
            "the GPU ran out of memory, even with the smallest batch: lower model.gpu_layers "
            'or max_prompt_tokens, or set train.qlora = true, or train.device = "cpu"'
        ) from None
    save(student, folder)
    overall = {
        "device": str(student.device),
        "processes": processes.size,
        "bf16": student.dtype == torch.bfloat16,
        "minutes": round(clock() / 60, 2),
        "peak_mb": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6),
    }
    if chosen.fallback:
        overall["fallback"] = chosen.fallback
    if student.device.type == "cuda":
        overall["gpu_peak_mb"] = round(torch.cuda.max_memory_reserved() / 1e6)
    return trained.model_copy(update=overall)


def load(
    job: TrainingJob, processes: ProcessGroup = SINGLE_PROCESS, device: torch.device | None = None
) -> tuple[Student, TokenPrompter]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(job.recipe.seed)
    torch.set_num_threads(job.threads)

    vocabulary, recipe = Vocabulary(job.gguf), job.recipe
    _check_same_vocabulary(vocabulary, job)
    prompter = TokenPrompter(job.agent, job.spec, ChatTemplate(vocabulary), job.tools)
    device = device or _device(job, processes).device
    settings = {"bf16": recipe.bf16 and has_bf16(device), "qlora": recipe.qlora}
    parent = job.checkpoint or job.parent
    return Student(job.base, device, rank=recipe.rank, parent=parent, **settings), prompter


def _device(job: TrainingJob, processes: ProcessGroup) -> Chosen:
    recipe = job.recipe
    needs = partial(needed_bytes, job.base, recipe, recipe.rank)
    if not processes.device:
        return claim(recipe.device, needs)
    on_cpu = processes.device.type == "cpu"  # a launcher's choice, whose cause is still told
    return Chosen(processes.device, claim(recipe.device, needs).fallback if on_cpu else None)


def _check_same_vocabulary(vocabulary: Vocabulary, job: TrainingJob) -> None:
    """The GGUF's token ids go straight into torch, so they must mean the same there."""
    theirs = Tokenizer.from_file(str(job.base / "tokenizer.json"))
    for spelling, token in theirs.get_vocab(with_added_tokens=False).items():
        if token >= vocabulary.size or vocabulary.spelling(token) != spelling:
            raise HabitError(
                f"model.gguf and model.base have different vocabularies (token {token}): "
                "set model.base to the model that the GGUF was made from"
            )
