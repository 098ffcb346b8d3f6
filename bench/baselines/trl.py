"""TRL's supervised LoRA on the base model, served with habitd's grammar.

The rate is searched first, on top of the minutes: each gets a short run, and the lowest loss on
held-back training rows wins. The prompt has no schema or menu, which would cost most of the passes.
"""

import math
import tempfile
import time
from pathlib import Path

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import set_seed
from trl import SFTConfig, SFTTrainer

from baselines.clock import Clock
from baselines.serving import Server
from baselines.workload import Answers, Workload
from habitd.daemon.models import download
from habitd.daemon.models.base import Prompt
from habitd.daemon.models.gguf.families import Family
from habitd.daemon.models.gguf.lora import Lora

RATES = (1.5e-4, 4e-4, 1e-3)
TRIAL_SHARE = 0.2  # of the minutes, for each rate
MOST_HELD_BACK, MOST_PASSES, BATCH, RANK = 16, 8, 2, 16
IGNORED = -100

Rows = list[dict[str, list[int]]]


def answer(workload: Workload) -> Answers:
    server, base = Server(workload), download.weights(workload.settings.model.base)

    def prompt(text: str) -> Prompt:
        return Prompt(workload.spec.instructions, (), text)

    def row(text: str, written: str) -> dict[str, list[int]]:
        asked, said = server.template.encode(prompt(text)), server.template.completion(written)
        return {"input_ids": [*asked, *said], "labels": [*[IGNORED] * len(asked), *said]}

    rows = [row(*pair) for pair in zip(workload.inputs, server.written, strict=True)]
    held = min(MOST_HELD_BACK, math.ceil(len(rows) / 5))
    with tempfile.TemporaryDirectory() as folder:

        def held_back_loss(rate: float) -> float:
            seconds = TRIAL_SHARE * workload.seconds
            trial = _trained(base, rows[held:], rate, seconds, folder)
            loss = trial.evaluate(Dataset.from_list(rows[:held]))["eval_loss"]
            return loss if math.isfinite(loss) else math.inf

        searching = time.monotonic()
        losses = {rate: held_back_loss(rate) for rate in RATES}
        rate, start = min(losses, key=losses.__getitem__), time.monotonic()
        trainer = _trained(base, rows, rate, workload.seconds, folder)
        seconds = time.monotonic() - start
        trainer.model.save_pretrained(folder, save_embedding_layers=False)
        Lora.read(Path(folder)).write_gguf(Family.of(base), adapter := Path(folder, "lora.gguf"))
        outputs, ms = server.answer([prompt(text) for text in workload.asked], adapter)
    details = {
        "rate": rate,
        "losses": [round(loss, 3) for loss in losses.values()],
        "search_seconds": round(start - searching),
        "passes": round(trainer.state.epoch, 2),
    }
    return Answers(outputs=outputs, ms=ms, seconds=seconds, details=details)


def _trained(base: Path, rows: Rows, rate: float, seconds: float, folder: str) -> SFTTrainer:
    clock = Clock(time.monotonic() + seconds, MOST_PASSES * math.ceil(len(rows) / BATCH), rate)
    bf16 = torch.cpu._is_avx512_bf16_supported()
    settings = SFTConfig(
        output_dir=folder,
        model_init_kwargs={"dtype": torch.bfloat16 if bf16 else torch.float32},
        use_cpu=True,
        bf16=bf16,
        gradient_checkpointing=False,
        per_device_train_batch_size=BATCH,
        per_device_eval_batch_size=BATCH,
        num_train_epochs=MOST_PASSES,
        max_length=None,
        logging_strategy="no",
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    lora = LoraConfig(
        task_type="CAUSAL_LM", r=RANK, lora_alpha=2 * RANK, target_modules="all-linear"
    )
    set_seed(0)
    trainer = SFTTrainer(
        str(base),
        settings,
        train_dataset=Dataset.from_list(rows),
        peft_config=lora,
        callbacks=[clock],
    )
    trainer.train()
    return trainer
