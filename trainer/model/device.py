"""Chooses the device to train on, and says why if that is not the machine's GPU."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import structlog
import torch

from habitd.daemon.config.job import TrainConfig
from habitd.daemon.models import card, download
from habitd.store.errors import HabitError
from habitd.trainer.model.student import has_bf16

log = structlog.get_logger()

HEADROOM = card.GB // 2  # left free, for the adapters and buffers that serving adds meanwhile


@dataclass(frozen=True)
class Chosen:
    device: torch.device
    fallback: str | None = None  # why it is the CPU, on a machine with a GPU


def choose(wanted: str, needs: Callable[[torch.device], int] = lambda _: 0) -> Chosen:
    """`auto` passes over a card that runs no kernel, or has fewer bytes free than training `needs`.

    Raises HabitError, with the cause, if a device that was asked for by name cannot be used.
    """
    cpu, cuda = torch.device("cpu"), torch.device("cuda")
    if wanted == "cpu":
        return Chosen(cpu)
    if wanted != "cuda" and torch.mps.is_available():
        return Chosen(torch.device("mps"))
    if wanted == "mps":
        raise HabitError('train.device is "mps", but torch finds no such device')
    fault = cuda_fault()
    if wanted == "cuda":
        if fault:
            raise HabitError(f'train.device is "cuda", but {fault}')
        return Chosen(cuda)
    if fault:
        return Chosen(cpu, fault if card.has_driver() else None)
    if (free := _free()) < (need := needs(cuda)):
        sizes = f"{free / 1e9:.1f} GB free, and training needs {need / 1e9:.1f}"
        return Chosen(cpu, f"the GPU has {sizes}")
    return Chosen(cuda)


def claim(wanted: str, needs: Callable[[torch.device], int]) -> Chosen:
    """As `choose`, for a trainer: logs a fallback, and on a CUDA card leaves headroom."""
    chosen = choose(wanted, needs)
    if chosen.fallback:
        log.warning("training falls back to the CPU", cause=chosen.fallback)
    if chosen.device.type == "cuda":
        _leave_headroom(needs(chosen.device))
    return chosen


def needed_bytes(weights: Path, recipe: TrainConfig, rank: int, device: torch.device) -> int:
    """What the model in this folder takes there, with a LoRA of that rank."""
    bf16 = recipe.bf16 and has_bf16(device)
    return card.Footprint(rank=rank, qlora=recipe.qlora, bf16=bf16).bytes(download.shapes(weights))


def cuda_fault() -> str | None:
    """Why CUDA cannot be used. It runs a kernel, as torch also lists cards that it has none for."""
    if not torch.backends.cuda.is_built():  # type: ignore[no-untyped-call]
        return f"torch {torch.__version__} was built without CUDA"
    with warnings.catch_warnings(record=True) as warned:  # an old driver only causes a warning
        warnings.simplefilter("always")
        try:
            if torch.cuda.is_available():
                run_kernels(torch.device("cuda"))
                return None
            cause = str(warned[0].message) if warned else "no card is visible"
        except RuntimeError as error:
            cause = str(error)
    cards = [
        f"{one.name}, capability {one.capability}, driver {one.driver}"
        for one in card.nvidia_cards()[:1]
    ]
    built = f"torch {torch.__version__}, for CUDA {torch.version.cuda or torch.version.hip},"
    first_line = cause.strip().partition("\n")[0]
    return f"{built} cannot use the GPU{''.join(f' ({one})' for one in cards)}: {first_line}"


def run_kernels(device: torch.device) -> None:
    """One of torch's own kernels and a matrix product. Raises RuntimeError if either fails."""
    ones = torch.ones(8, 8, device=device)
    if (ones @ ones).sum().item() != 8**3:
        raise RuntimeError("a matrix product came out wrong")


def _leave_headroom(needs: int) -> None:
    """Caps torch's allocator, which would fill the card before a batch is halved.

    llama.cpp aborts when an allocation fails, whereas the trainer goes on with smaller batches.
    """
    allowed, total = max(_free() - HEADROOM, needs), torch.cuda.mem_get_info()[1]
    torch.cuda.set_per_process_memory_fraction(min(allowed / total, 1.0))


def _free() -> int:
    """Bytes that this process could use, with those that it holds."""
    return torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved()
