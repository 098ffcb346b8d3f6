"""A PEFT adapter's matrices: as updates to merge, or as a GGUF that llama.cpp loads."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np

from habitd.daemon.models.gguf.convert import Update, finish, read_shard
from habitd.daemon.models.gguf.families import Family, Weights
from habitd.store.adapters import SETTINGS, WEIGHTS
from habitd.store.errors import HabitError


@dataclass(frozen=True)
class Lora:
    tensors: Mapping[str, Weights]  # by PEFT's names
    alpha: float

    @classmethod
    def read(cls, folder: Path) -> "Lora":
        try:
            alpha = float(json.loads((folder / SETTINGS).read_bytes())["lora_alpha"])
            lora = cls(dict(read_shard(folder / WEIGHTS)), alpha)
            if not lora.updates():
                raise ValueError("it has no LoRA matrices")
        except (OSError, ValueError, LookupError, TypeError, ArithmeticError) as error:
            raise HabitError(f"the adapter's files are missing or damaged: {error}") from None
        return lora

    def updates(self) -> dict[str, Update]:
        return {module: (self.alpha / len(down) * up, down) for module, up, down in self._pairs()}

    def write_gguf(self, family: Family, target: Path) -> None:
        if not all(np.isfinite(matrix).all() for matrix in self.tensors.values()):
            raise HabitError("training diverged: lower train.learning_rate")
        writer = gguf.GGUFWriter(target, family.architecture)
        writer.add_type(gguf.GGUFType.ADAPTER)
        writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
        writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, self.alpha)
        for module, up, down in self._pairs():
            # The update is B·A, so what happens to a weight's rows happens to B's alone.
            for place, rows in family.place(module, up):
                writer.add_tensor(f"{place}.weight.lora_a", down)
                writer.add_tensor(f"{place}.weight.lora_b", np.ascontiguousarray(rows))
        finish(writer)

    def _pairs(self) -> Iterator[tuple[str, Weights, Weights]]:
        for name, down in self.tensors.items():
            if name.endswith(".lora_A.weight"):
                module = name.removeprefix("base_model.model.").removesuffix(".lora_A.weight")
                yield module, self.tensors[name.replace("_A.", "_B.")], down
