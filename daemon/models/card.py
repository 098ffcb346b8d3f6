"""What is known of the GPU without torch, and how much of it training takes."""

import math
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path

GB = 2**30
TORCH_CONTEXT = 3 * GB // 4  # CUDA's context and kernels, which torch's allocator does not count
ACTIVATIONS = 3 * GB // 2  # in bf16: checkpoints and logits, or else the sampler's cache
LORA_BYTES = 20  # in float32: a weight, its gradient, Adam's two moments, and the sampler's copy
FOUR_BITS = 0.52  # bytes, with scales

_NVIDIA = ("/dev/nvidiactl", "/proc/driver/nvidia")
_EMBEDDINGS = ("model.embed_tokens.", "lm_head.", "token_embd.", "output.")

Shapes = Mapping[str, Sequence[int]]
"""A model's tensors, by their names in safetensors or in a GGUF."""


@dataclass(frozen=True, kw_only=True)
class Footprint:
    """The keys of `[train]` that decide the trainer's memory."""

    rank: int
    qlora: bool
    bf16: bool

    def bytes(self, shapes: Shapes) -> int:
        """What the trainer allocates on a GPU. TORCH_CONTEXT comes on top."""
        width = 2 if self.bf16 else 4
        linear = [s for n, s in shapes.items() if len(s) == 2 and not n.startswith(_EMBEDDINGS)]
        weights = width * sum(map(math.prod, shapes.values()))
        saved = (width - FOUR_BITS) * sum(map(math.prod, linear)) if self.qlora else 0
        lora = LORA_BYTES * self.rank * sum(map(sum, linear))
        return round(weights - saved + lora + ACTIVATIONS * width / 2)


@dataclass(frozen=True)
class Card:
    name: str
    capability: float
    total: int  # bytes
    driver: str


@cache
def nvidia_cards() -> tuple[Card, ...]:
    """Asks nvidia-smi, which opens no CUDA context. None are known if it is missing or fails."""
    query = "--query-gpu=name,compute_cap,memory.total,driver_version"
    command = ["nvidia-smi", query, "--format=csv,noheader,nounits"]
    try:
        said = subprocess.check_output(command, text=True, timeout=10, stderr=subprocess.DEVNULL)
        rows = [line.rsplit(", ", 3) for line in said.splitlines()]
        return tuple(Card(a, float(b), int(mib) * 2**20, d) for a, b, mib, d in rows)
    except (OSError, ValueError, subprocess.SubprocessError):
        return ()


def has_driver() -> bool:
    """AMD's counts only with torch's ROCm build, since it comes with any integrated Radeon."""
    nodes = ("/dev/kfd",) if "rocm" in version("torch") else _NVIDIA
    return any(Path(node).exists() for node in nodes) or bool(nvidia_cards())


def torch_is_for_cpu() -> bool:
    return version("torch").endswith("+cpu")


def planned(rank: int, *, qlora: bool, bf16: bool) -> Footprint:
    """The footprint on this machine, where a card before Ampere trains in float32."""
    native = all(card.capability >= 8 for card in nvidia_cards())
    return Footprint(rank=rank, qlora=qlora, bf16=bf16 and native)
