"""TRL's side of distilling.py. It runs in the peers' environment, and prints when steps ended."""

import json
import sys
import time
from pathlib import Path

import torch
from datasets import Dataset
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainerCallback
from trl.experimental.sdft import SDFTConfig, SDFTTrainer


def main(folder: Path) -> None:
    job, ends = json.loads((folder / "peer.json").read_text()), []
    torch.set_num_threads(job["threads"])
    gpu, rank = torch.cuda.is_available(), job["recipe"]["rank"]
    bf16 = torch.cuda.is_bf16_supported() if gpu else torch.cpu._is_avx512_bf16_supported()
    dtype = torch.bfloat16 if bf16 else torch.float32
    model = AutoModelForCausalLM.from_pretrained(job["base"], dtype=dtype)
    if job["parent"]:
        model = PeftModel.from_pretrained(model, job["parent"], is_trainable=True)
    else:
        lora = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
        model = get_peft_model(model, lora)

    class StepTimer(TrainerCallback):
        def on_step_end(self, *_: object, **__: object) -> None:
            ends.append(time.perf_counter())

    settings = SDFTConfig(
        output_dir=str(folder / "trl"),
        use_cpu=not gpu,
        bf16=bf16,
        gradient_checkpointing=False,
        per_device_train_batch_size=job["batch"],
        num_generations=1,
        num_train_epochs=1,
        shuffle_dataset=False,
        learning_rate=job["recipe"]["learning_rate"] / 10,
        max_prompt_length=None,
        max_completion_length=job["longest"],
        generation_kwargs={"eos_token_id": job["stop"], "use_cache": True},
        teacher_model_kind="live",
        teacher_prompt_template="{prompt}{privileged_context}",
        distillation_alpha=0.0,
        distillation_topk=32,
        distillation_add_tail=True,
        distillation_is_clip=None,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    SDFTTrainer(
        model,
        settings,
        Dataset.from_list(job["rows"]),
        processing_class=AutoTokenizer.from_pretrained(job["base"]),
        callbacks=[StepTimer()],
    ).train()
    print(json.dumps(ends))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
