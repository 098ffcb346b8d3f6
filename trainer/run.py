"""One job, from loading the model to the adapter's files."""

import resource
from collections.abc import Callable
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer

from habitd.daemon.config.job import OnProgress, Progress, Stage, TrainingJob
from habitd.daemon.config.report import TrainingReport
from habitd.daemon.models import download
from habitd.daemon.models.llama.placement import training_bytes
from habitd.daemon.models.llama.vocabulary import Vocabulary
from habitd.daemon.models.template import ChatTemplate
from habitd.store.errors import HabitError
from habitd.trainer.distributed import SINGLE_PROCESS, ProcessGroup
from habitd.trainer.export import save
from habitd.trainer.loop import train
from habitd.trainer.model.student import Student, choose_device, has_bf16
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
        student, prompter = load(job, processes)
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
    return trained.model_copy(update=overall)


def load(
    job: TrainingJob, processes: ProcessGroup = SINGLE_PROCESS
) -> tuple[Student, TokenPrompter]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(job.recipe.seed)
    torch.set_num_threads(job.threads)

    vocabulary, recipe = Vocabulary(job.gguf), job.recipe
    _check_same_vocabulary(vocabulary, job)
    prompter = TokenPrompter(job.agent, job.spec, ChatTemplate(vocabulary), job.tools)
    needs = training_bytes(download.parameters(job.base), qlora=recipe.qlora)
    device = processes.device or choose_device(recipe.device, needs)
    settings = {"bf16": recipe.bf16 and has_bf16(device), "qlora": recipe.qlora}
    parent = job.checkpoint or job.parent
    return Student(job.base, device, rank=recipe.rank, parent=parent, **settings), prompter


def _check_same_vocabulary(vocabulary: Vocabulary, job: TrainingJob) -> None:
    """The GGUF's token ids go straight into torch, so they must mean the same there."""
    theirs = Tokenizer.from_file(str(job.base / "tokenizer.json"))
    for spelling, token in theirs.get_vocab(with_added_tokens=False).items():
        if token >= vocabulary.size or vocabulary.spelling(token) != spelling:
            raise HabitError(
                f"model.gguf and model.base have different vocabularies (token {token}): "
                "set model.base to the model that the GGUF was made from"
            )
