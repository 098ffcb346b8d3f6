"""TRL's supervised LoRA, with habitd's rank, rate and passes. The rate falls with the clock."""

import json
import sys
import time
from pathlib import Path

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import TrainerCallback
from trl import SFTConfig, SFTTrainer

WARM_UP = 4  # steps


def main(job: dict) -> None:
    recipe, start = job["recipe"], time.perf_counter()
    torch.set_num_threads(job["threads"])
    gpu = torch.cuda.is_available()
    bf16 = torch.cuda.is_bf16_supported() if gpu else torch.cpu._is_avx512_bf16_supported()

    class Clock(TrainerCallback):
        @staticmethod
        def left(state) -> float:
            used = (time.perf_counter() - start) / (60 * recipe["minutes"])
            return max(1 - max(used, state.global_step / state.max_steps), 0)

        def on_pre_optimizer_step(self, args, state, control, optimizer, **_) -> None:
            share = min((state.global_step + 1) / WARM_UP, self.left(state) / 0.6, 1)
            for group in optimizer.param_groups:
                group["lr"] = recipe["learning_rate"] * share

        def on_step_end(self, args, state, control, **_) -> None:
            control.should_training_stop = not self.left(state)

    settings = SFTConfig(
        output_dir=job["out"],
        model_init_kwargs={"dtype": torch.bfloat16 if bf16 else torch.float32},
        use_cpu=not gpu,
        bf16=bf16,
        gradient_checkpointing=False,
        per_device_train_batch_size=8,
        num_train_epochs=recipe["passes"],
        seed=recipe["seed"],
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    lora = LoraConfig(
        task_type="CAUSAL_LM",
        r=recipe["rank"],
        lora_alpha=2 * recipe["rank"],
        target_modules="all-linear",
    )
    rows = Dataset.from_list(job["rows"])
    trainer = SFTTrainer(job["base"], settings, train_dataset=rows, peft_config=lora)
    trainer.add_callback(Clock())
    trainer.train()
    trainer.model.save_pretrained(job["out"], save_embedding_layers=False)
    print(json.dumps({"seconds": time.perf_counter() - start, "passes": trainer.state.epoch}))


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_text()))
