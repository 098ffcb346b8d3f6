"""How much of the model goes on the GPU, so that serving and training fit there together."""

import ctypes
from pathlib import Path

import gguf
import llama_cpp as llama

from habitd.daemon.models.llama.engine import Engine
from habitd.store.errors import HabitError

GB = 2**30
SERVING_ROOM = 1 * GB  # the KV cache, llama.cpp's buffers and adapters
TRAINING_ROOM = 2 * GB  # checkpointed activations, logits and the optimiser

_GPU = 1  # GGML_BACKEND_DEVICE_TYPE_GPU


def training_bytes(parameters: int, *, qlora: bool = False) -> int:
    """The trainer's GPU memory. QLoRA has 4-bit weights, with scales and embeddings in bf16."""
    return round((0.75 if qlora else 2) * parameters) + TRAINING_ROOM


def layers_that_fit(free: int, reserved: int, weights: int, layers: int) -> int:
    """Ignores a reservation larger than the free memory, since that work will be on the CPU."""
    room = free - SERVING_ROOM - (reserved if reserved <= free else 0)
    return max(min(layers * room // weights, layers), 0)


def planned_layers(model: Path, *, beside_trainer: bool, qlora: bool = False) -> int:
    if not (free := free_video_memory()):
        return 0
    layers, parameters = _shape(model)
    reserved = training_bytes(parameters, qlora=qlora) if beside_trainer else 0
    return layers_that_fit(free, reserved, model.stat().st_size, layers)


def samplers_layers(model: Path) -> int:
    """Layers for the trainer's sampler. Leaves room for activations: the weights are loaded."""
    if (free := free_video_memory() - TRAINING_ROOM) <= 0:
        return 0
    return layers_that_fit(free, 0, model.stat().st_size, _shape(model)[0])


def placed_engine(model: Path, context: int, threads: int, gpu_layers: int) -> Engine:
    """If the card is fuller than was planned, tries again with half the layers, down to none."""
    while gpu_layers:
        try:
            return Engine(model, context, threads, gpu_layers)
        except HabitError:
            gpu_layers //= 2
    return Engine(model, context, threads)


def free_video_memory() -> int:
    """Free bytes on the first GPU: 0 without one, or if llama.cpp was built for the CPU alone."""
    llama.llama_backend_init()
    ggml = llama.llama_cpp._lib  # the bindings leave out ggml's functions, which it links
    ggml.ggml_backend_dev_by_type.restype = ctypes.c_void_p
    if not (device := ggml.ggml_backend_dev_by_type(_GPU)):
        return 0
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    ggml.ggml_backend_dev_memory(ctypes.c_void_p(device), ctypes.byref(free), ctypes.byref(total))
    return free.value


def _shape(model: Path) -> tuple[int, int]:
    """Layers and parameters. llama.cpp counts the output as one more layer."""
    reader = gguf.GGUFReader(model)
    blocks = reader.fields[f"{reader.fields['general.architecture'].contents()}.block_count"]
    return blocks.contents() + 1, sum(int(tensor.n_elements) for tensor in reader.tensors)
