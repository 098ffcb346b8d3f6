"""How much of the model goes on the GPU, so that serving and training fit there together."""

import ctypes
from dataclasses import dataclass
from pathlib import Path

import llama_cpp as llama

from habitd.daemon.models.card import GB, TORCH_CONTEXT, Footprint, Shapes
from habitd.daemon.models.llama.engine import SPARE, Engine
from habitd.daemon.models.llama.header import Header
from habitd.store.errors import HabitError

SERVING_ROOM = 1 * GB  # llama.cpp's buffers, and adapters

_GPU = 1  # GGML_BACKEND_DEVICE_TYPE_GPU


@dataclass(frozen=True)
class VideoMemory:
    free: int
    total: int


@dataclass(frozen=True)
class ModelSize:
    layers: int  # llama.cpp counts the output as one more
    bytes: int  # of the weights and the KV cache
    shapes: Shapes

    @classmethod
    def of(cls, model: Path, context: int) -> "ModelSize":
        header = Header.read(model)
        number = header.numbers.get
        blocks, heads = number("block_count", 0), number("attention.head_count") or 1
        width = number("attention.key_length", number("embedding_length", 0) // heads)
        per_token = 2 * 2 * blocks * number("attention.head_count_kv", heads) * width  # K, V in f16
        return cls(blocks + 1, model.stat().st_size + per_token * (context + SPARE), header.shapes)


def layers_that_fit(memory: VideoMemory, size: ModelSize, trainer: Footprint | None) -> int:
    """Leaves the trainer its share of what is free, unless the whole card is too small for that.

    The share is left even if a trainer has loaded, which may not have reached its peak yet.
    """
    reserved = trainer.bytes(size.shapes) + TORCH_CONTEXT if trainer else 0
    room = memory.free - SERVING_ROOM - (reserved if reserved <= memory.total else 0)
    return max(min(size.layers * room // size.bytes, size.layers), 0)


def placed_engine(model: Path, context: int, threads: int, gpu_layers: int) -> tuple[Engine, int]:
    """The engine, and its layers on the GPU: half as many each time that they fail to load."""
    while gpu_layers:
        try:
            return Engine(model, context, threads, gpu_layers), gpu_layers
        except HabitError:
            gpu_layers //= 2
    return Engine(model, context, threads), 0


def video_memory() -> VideoMemory | None:
    """The first GPU's. None without one, or if llama.cpp was built for the CPU alone.

    Asking opens a CUDA context, which holds memory on the card until this process ends.
    """
    llama.llama_backend_init()
    ggml = llama.llama_cpp._lib  # the bindings leave out ggml's functions, which it links
    ggml.ggml_backend_dev_by_type.restype = ctypes.c_void_p
    if not (device := ggml.ggml_backend_dev_by_type(_GPU)):
        return None
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    ggml.ggml_backend_dev_memory(ctypes.c_void_p(device), ctypes.byref(free), ctypes.byref(total))
    return VideoMemory(free.value, total.value)
