"""A GGUF's sizes, read by ggml. The `gguf` package takes seconds, as it parses the vocabulary."""

import ctypes
from ctypes import POINTER, c_char_p, c_int64, c_uint32, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import llama_cpp as llama
from gguf import GGUFValueType

from habitd.store.errors import HabitError

_INTEGERS = (GGUFValueType.UINT32, GGUFValueType.INT32)


class _Options(ctypes.Structure):
    _fields_ = (("no_alloc", ctypes.c_bool), ("ctx", c_void_p))


@dataclass(frozen=True)
class Header:
    numbers: dict[str, int]  # by their keys less the first part; of a list by layer, the largest
    shapes: dict[str, list[int]]  # of the tensors

    @classmethod
    def read(cls, model: Path) -> "Header":
        opening = ctypes.CFUNCTYPE(c_void_p, c_char_p, _Options)
        options = _Options(no_alloc=True)
        if not (file := opening(_symbol("init_from_file"))(bytes(model), options)):
            raise HabitError(f"llama.cpp cannot load {model}: it is not a complete GGUF model")

        def get(name: str, result: Any, *index: int) -> Any:
            signature = ctypes.CFUNCTYPE(result, c_void_p, *[c_int64] * len(index))
            return signature(_symbol(name))(file, *index)

        numbers, shapes = {}, {}
        for n in range(get("get_n_kv", c_int64)):
            key = get("get_key", c_char_p, n).decode(errors="replace").partition(".")[2]
            if (kind := get("get_kv_type", ctypes.c_int, n)) in _INTEGERS:
                numbers[key] = get("get_val_data", POINTER(c_uint32), n)[0]
            elif kind == GGUFValueType.ARRAY and get("get_arr_type", ctypes.c_int, n) in _INTEGERS:
                count = get("get_arr_n", ctypes.c_size_t, n)
                numbers[key] = max(get("get_arr_data", POINTER(c_uint32), n)[:count], default=0)
        for n in range(get("get_n_tensors", c_int64)):
            sizes = get("get_tensor_ne", POINTER(c_int64), n)[:4]
            name = get("get_tensor_name", c_char_p, n).decode(errors="replace")
            shapes[name] = [size for size in sizes if size > 1]
        get("free", None)
        return cls(numbers, shapes)


def _symbol(name: str) -> tuple[str, ctypes.CDLL]:
    return f"gguf_{name}", llama.llama_cpp._lib
