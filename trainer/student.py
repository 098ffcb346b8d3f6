"""The base model in torch, with the LoRA that is being trained."""

from collections.abc import Sequence
from pathlib import Path as Folder
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForCausalLM

from habitd.daemon.policy.families import Family
from habitd.store.errors import HabitError
from habitd.trainer import attention
from habitd.trainer.packing import Path, pack


def choose_device(wanted: str) -> torch.device:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.mps.is_available(), "cpu": True}
    if wanted == "auto":
        wanted = next(name for name, there in present.items() if there)
    if not present[wanted]:
        raise HabitError(f'train.device is "{wanted}", but torch finds no such device')
    return torch.device(wanted)


def has_bf16(device: torch.device) -> bool:
    """Emulated bf16 is several times slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


class Student:
    def __init__(
        self, base: Folder, device: torch.device, *, rank: int, parent: Folder | None, bf16: bool
    ) -> None:
        self.family, self.device = Family.of(base), device
        self.dtype = torch.bfloat16 if bf16 else torch.float32
        model = AutoModelForCausalLM.from_pretrained(
            base, dtype=self.dtype, use_safetensors=True, attn_implementation=attention.NAME
        )
        if parent:
            self.peft: Any = PeftModel.from_pretrained(model, parent, is_trainable=True)
        else:
            settings = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
            self.peft = get_peft_model(model, settings)
        self.peft.to(device)
        self.weights = [weight for weight in self.peft.parameters() if weight.requires_grad]

    def logprobs(self, paths: Sequence[Path]) -> list[torch.Tensor]:
        """For each path, a row for each completion token. Prompt positions get no logits."""
        packed = pack(paths)
        unseen_TT = torch.zeros(packed.sees_TT.shape, dtype=self.dtype)
        unseen_TT.masked_fill_(~packed.sees_TT, torch.finfo(self.dtype).min)
        with torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16):
            logits_AV = self.peft(
                input_ids=packed.tokens_T[None].to(self.device),
                position_ids=packed.positions_T[None].to(self.device),
                attention_mask=unseen_TT[None, None].to(self.device),
                logits_to_keep=packed.predictors_A.to(self.device),
                use_cache=False,
            ).logits[0]
        lengths = [len(path.completion) for path in paths]
        return list(logits_AV.float().log_softmax(dim=-1).split(lengths))
