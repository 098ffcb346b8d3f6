"""The base model in torch, with the LoRA that is being trained."""

import importlib.util
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from peft.utils import SAFETENSORS_WEIGHTS_NAME as WEIGHTS
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

from habitd.daemon.models.gguf.families import Family
from habitd.store.errors import HabitError
from habitd.trainer.model.cpu import ATTENTION, use_onednn
from habitd.trainer.model.packing import TokenPath, pack, split

T = TypeVar("T")
Tokens = tuple[int, ...]  # not imported: bench/gpu.py runs this module without pydantic

# Tokens in one pass. On the default model in float32, each one's activations take about 3 MB.
CPU_TOKENS, GPU_TOKENS, FEWEST_TOKENS = 240, 2048, 64


def has_bf16(device: torch.device) -> bool:
    """Emulated bf16 is several times slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


def cross_entropy(logprobs_AV: torch.Tensor, answer: Tokens) -> torch.Tensor:
    tokens_A = torch.tensor(answer, device=logprobs_AV.device)
    return -logprobs_AV.gather(-1, tokens_A[:, None])[:, 0]


def four_bits(dtype: torch.dtype) -> BitsAndBytesConfig:
    if not importlib.util.find_spec("bitsandbytes"):
        raise HabitError("train.qlora needs bitsandbytes: install habitd with its `qlora` extra")
    return BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=dtype,
    )


class Student:
    def __init__(
        self,
        base: Path,
        device: torch.device,
        *,
        rank: int,
        parent: Path | None,
        bf16: bool,
        qlora: bool = False,
    ) -> None:
        self.family, self.device = Family.of(base), device
        self.dtype = torch.bfloat16 if bf16 else torch.float32
        model = AutoModelForCausalLM.from_pretrained(
            base,
            dtype=self.dtype,
            use_safetensors=True,
            trust_remote_code=False,
            use_kernels=False,
            attn_implementation=ATTENTION,
            device_map={"": device},
            quantization_config=four_bits(self.dtype) if qlora else None,
        )
        model.activation_checkpointing_enable()
        self._layers = list(model.model.layers)
        if parent:
            if not (parent / WEIGHTS).is_file():  # peft would look for a pickle instead
                raise HabitError(f"{parent / WEIGHTS} is missing: roll that adapter back")
            self.peft: Any = PeftModel.from_pretrained(model, parent, is_trainable=True)
        else:
            settings = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
            self.peft = get_peft_model(model, settings)
        self.peft.to(device).train()
        if device.type == "cpu" and not bf16:
            use_onednn(self.peft)
        self.weights = [weight for weight in self.peft.parameters() if weight.requires_grad]
        self.most_tokens = CPU_TOKENS if device.type == "cpu" else GPU_TOKENS

    def packs(self, groups: Sequence[Sequence[TokenPath]]) -> list[list[TokenPath]]:
        return split(groups, self.most_tokens)

    def within_memory(self, work: Callable[[], T]) -> T:
        """Runs `work`, and again with packs of half the size whenever memory runs out."""
        while self.most_tokens >= 2 * FEWEST_TOKENS:
            try:
                return work()
            except torch.OutOfMemoryError:
                self.most_tokens //= 2
        return work()

    def logprobs(self, paths: Sequence[TokenPath]) -> list[torch.Tensor]:
        """For each path, a row for each completion token. Prompt positions get no logits."""
        packed = pack(paths)
        self._checkpoint(len(packed.tokens_T))
        logits_AV = self.logits(
            packed.tokens_T, packed.positions_T, packed.sees_TT, packed.predictors_A
        )
        lengths = [len(path.completion) for path in paths]
        return list(torch.split(logits_AV.float().log_softmax(dim=-1), lengths))

    def logits(
        self,
        tokens_T: torch.Tensor,
        positions_S: torch.Tensor,
        sees_TS: torch.Tensor,
        predictors_A: torch.Tensor,
        cache: Any = None,
    ) -> torch.Tensor:
        """One forward pass, with logits after the `predictors_A` of the new tokens.

        S runs over the tokens in `cache`, and then the T new ones, which are added to it.
        """
        positions_S, sees_TS = positions_S.to(self.device), sees_TS.to(self.device)
        positions_T = positions_S[-len(tokens_T) :]
        mask: Any = self._mask(sees_TS)
        if window := self.family.window:
            near_TS = positions_T[:, None] - positions_S < window
            mask = {"full_attention": mask, "sliding_attention": self._mask(sees_TS & near_TS)}
        with torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16):
            logits_AV: torch.Tensor = self.peft(
                input_ids=tokens_T[None].to(self.device),
                position_ids=positions_T[None],
                attention_mask=mask,
                logits_to_keep=predictors_A.to(self.device),
                cache=cache,
                use_cache=cache is not None,
            ).logits[0]
        return logits_AV

    def likelihoods(self, groups: Sequence[Sequence[TokenPath]]) -> list[torch.Tensor]:
        """The log-probability of each path's completion, with no gradient."""
        return [scores_A.sum() for scores_A in self.scores(groups)]

    def scores(self, groups: Sequence[Sequence[TokenPath]]) -> list[torch.Tensor]:
        """The log-probability of each token of each completion, with no gradient."""
        return self.read(groups, lambda logprobs_AV, tokens: -cross_entropy(logprobs_AV, tokens))

    def read(
        self, groups: Sequence[Sequence[TokenPath]], keep: Callable[[torch.Tensor, Tokens], T]
    ) -> list[T]:
        """Applies `keep` to each completion's log-probabilities and tokens, with no gradient."""

        def score() -> list[T]:
            with torch.no_grad():
                return [
                    keep(logprobs_AV, path.completion)
                    for paths in self.packs(groups)
                    for path, logprobs_AV in zip(paths, self.logprobs(paths), strict=True)
                ]

        return self.within_memory(score)

    def snapshot(self) -> list[torch.Tensor]:
        return [weight.detach().clone() for weight in self.weights]

    @contextmanager
    def as_of(self, snapshot: Sequence[torch.Tensor]) -> Iterator[None]:
        """Puts a snapshot's weights in place of the present ones, for the block."""
        present = [weight.data for weight in self.weights]
        for weight, then in zip(self.weights, snapshot, strict=True):
            weight.data = then
        try:
            yield
        finally:
            for weight, now in zip(self.weights, present, strict=True):
                weight.data = now

    def _mask(self, sees_TS: torch.Tensor) -> torch.Tensor:
        unseen_TS = torch.zeros_like(sees_TS, dtype=self.dtype)
        return unseen_TS.masked_fill_(~sees_TS, torch.finfo(self.dtype).min)[None, None]

    def _checkpoint(self, tokens: int) -> None:
        """Picks the layers that recompute activations. A CPU keeps as many as a full pack has."""
        kept = len(self._layers) * self.most_tokens // tokens if self.device.type == "cpu" else 0
        for index, layer in enumerate(reversed(self._layers)):
            layer.gradient_checkpointing = index >= kept and torch.is_grad_enabled()
