"""The student's LoRA as a GGUF that llama.cpp loads, and as a PEFT folder."""

from pathlib import Path

from peft import get_peft_model_state_dict

from habitd.daemon.models.gguf.lora import Lora
from habitd.store import adapters
from habitd.trainer.model.student import Student


def save(student: Student, folder: Path) -> None:
    export(student, folder / adapters.SERVED)
    student.peft.save_pretrained(folder, save_embedding_layers=False)


def export(student: Student, target: Path) -> None:
    state = get_peft_model_state_dict(student.peft, save_embedding_layers=False)
    weights = {name: tensor.detach().float().cpu().numpy() for name, tensor in state.items()}
    Lora(weights, student.peft.active_peft_config.lora_alpha).write_gguf(student.family, target)
