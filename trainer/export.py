"""The student's LoRA as a GGUF that llama.cpp loads, and as a PEFT folder."""

from pathlib import Path

import gguf
import numpy as np
from peft import get_peft_model_state_dict

from habitd.daemon.policy.convert import finish
from habitd.store import adapters
from habitd.store.errors import HabitError
from habitd.trainer.student import Student


def save(student: Student, folder: Path) -> None:
    export(student, folder / adapters.SERVED)
    student.peft.save_pretrained(folder, save_embedding_layers=False)


def export(student: Student, target: Path) -> None:
    state = get_peft_model_state_dict(student.peft, save_embedding_layers=False)
    weights = {name: tensor.detach().float().cpu().numpy() for name, tensor in state.items()}
    if not all(np.isfinite(matrix).all() for matrix in weights.values()):
        raise HabitError("training diverged: lower train.learning_rate")

    writer = gguf.GGUFWriter(target, student.family.architecture)
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, student.peft.active_peft_config.lora_alpha)
    for name, down in weights.items():
        if name.endswith(".lora_A.weight"):
            module = name.removeprefix("base_model.model.").removesuffix(".lora_A.weight")
            # The update is B·A, so what happens to a weight's rows happens to B's alone.
            for place, up in student.family.place(module, weights[name.replace("_A.", "_B.")]):
                writer.add_tensor(f"{place}.weight.lora_a", down)
                writer.add_tensor(f"{place}.weight.lora_b", np.ascontiguousarray(up))
    finish(writer)
