"""Peak memory and speed of habitd's training step beside a plain peft loop, on random weights.

    python bench/gpu.py [--shape 4b] [--steps 10] [--json]

It needs this checkout, torch, transformers and peft, and downloads nothing. With bitsandbytes and
a CUDA card, both train in QLoRA as the presets do. Each runs in a process of its own, on the same
batches, with the same LoRA, precision and optimiser, and with checkpointed activations on a GPU.
"""

import argparse
import importlib.util
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "src"))

import habitd.trainer  # noqa: F401 (first, as it keeps transformers from downloading kernels)

# isort: split
import peft
import torch
import transformers

from habitd.daemon.models.card import Footprint
from habitd.trainer.model.packing import TokenPath
from habitd.trainer.model.student import Student, cross_entropy, four_bits, has_bf16
from habitd.trainer.model.updates import OnePath, Updater

RANK, BATCH, RATE = 32, 8, 2e-4  # the GPU presets'
WARM_UP = 2  # steps that are not timed
SIZES = ("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers")
HEADS = ("num_attention_heads", "num_key_value_heads", "head_dim")
SHAPES = {
    "4b": (151_936, 2560, 9728, 36, 32, 8, 128),  # Qwen3-4B-Instruct-2507
    "tiny": (512, 64, 128, 2, 4, 2, 16),
}


class Answer(OnePath):
    def loss(self, logprobs):
        return cross_entropy(logprobs[0], self.path.completion).sum()


def config_of(shape):
    sizes = dict(zip((*SIZES, *HEADS), SHAPES[shape], strict=True))
    return transformers.Qwen3Config(**sizes, tie_word_embeddings=True)


def batches(given):
    """Prompts of one opening and 20 to 120 tokens of their own, with answers of 5 to 40."""
    rng, vocabulary = random.Random(0), range(SHAPES[given.shape][0])

    def text(fewest, most):
        return tuple(rng.choices(vocabulary, k=rng.randint(fewest, most)))

    opening = text(given.opening, given.opening)
    return [
        [TokenPath(opening + text(20, 120), text(5, 40)) for _ in range(BATCH)]
        for _ in range(WARM_UP + given.steps)
    ]


def habitd_step(folder, device, *, bf16, qlora):
    updater = Updater(Student(folder, device, rank=RANK, parent=None, bf16=bf16, qlora=qlora))
    return lambda paths: updater.step([[Answer(path)] for path in paths], RATE)


def peft_step(folder, device, *, bf16, qlora):
    """Padded batches, transformers' own attention, and its loss on the answers."""
    dtype = torch.bfloat16 if bf16 else torch.float32
    quantization = four_bits(dtype) if qlora else None
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=dtype, device_map={"": device}, quantization_config=quantization
    )
    if device.type != "cpu":
        model.activation_checkpointing_enable()
    lora = peft.LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules="all-linear")
    model = peft.get_peft_model(model, lora).train()
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, RATE, (0.9, 0.99), weight_decay=0, fused=True)

    def padded(rows, filler):
        rows = [torch.tensor(row) for row in rows]
        return torch.nn.utils.rnn.pad_sequence(rows, True, filler).to(device)

    def step(paths):
        tokens = [path.prompt + path.completion for path in paths]
        labels = [(-100,) * len(path.prompt) + path.completion for path in paths]
        with torch.autocast(device.type, torch.bfloat16, bf16):
            loss = model(
                input_ids=padded(tokens, 0),
                attention_mask=padded([[1] * len(row) for row in tokens], 0),
                labels=padded(labels, -100),
                use_cache=False,
            ).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step


LOOPS = {"habitd": habitd_step, "peft": peft_step}


def measure(given, device, **precision):
    """Tokens are those of the examples, so padding counts for nothing."""
    torch.manual_seed(0)
    step, work = LOOPS[given.loop](given.folder, device, **precision), batches(given)
    wait = torch.cuda.synchronize if device.type == "cuda" else lambda: None
    losses = [step(paths) for paths in work[:WARM_UP]]
    wait()
    start = time.perf_counter()
    losses += [step(paths) for paths in work[WARM_UP:]]
    wait()
    seconds = time.perf_counter() - start
    tokens = sum(len(one.prompt + one.completion) for paths in work[WARM_UP:] for one in paths)
    resident = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak = torch.cuda.max_memory_reserved() if device.type == "cuda" else resident
    return {
        "peak_gb": round(peak / 1e9, 2),
        "tokens_per_second": round(tokens / seconds, 1),
        "losses": [round(loss, 4) for loss in losses],
    }


def write_model(shape, folder):
    """Made on the CPU, since the card need not hold it unquantized. Returns its tensors' shapes."""
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config_of(shape), dtype=torch.bfloat16)
    model.save_pretrained(folder)
    return {name: tuple(weight.shape) for name, weight in model.named_parameters()}


def compare(given, device, **precision):
    results = {}
    with tempfile.TemporaryDirectory(prefix="habitd-bench-", dir=given.folder) as folder:
        shapes = write_model(given.shape, folder)
        for loop in LOOPS:
            command = [sys.executable, __file__, *sys.argv[1:], "--loop", loop, "--folder", folder]
            done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
            failed = {"error": f"it ended with status {done.returncode}; the cause is above"}
            results[loop] = failed if done.returncode else json.loads(done.stdout.splitlines()[-1])
    return {
        "device": torch.cuda.get_device_name() if device.type == "cuda" else "cpu",
        "shape": given.shape,
        **precision,
        "planned_gpu_gb": round(Footprint(rank=RANK, **precision).bytes(shapes) / 1e9, 2),
        "loops": results,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--shape", choices=SHAPES, default="4b")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--steps", type=int, default=10, help="that are timed")
    parser.add_argument("--opening", type=int, default=100, help="tokens that all prompts share")
    parser.add_argument("--qlora", action=argparse.BooleanOptionalAction)
    parser.add_argument("--float32", action="store_true", help="even where there is bf16")
    parser.add_argument(
        "--folder", type=Path, default=Path(), help="for 8 GB of weights, meanwhile"
    )
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--loop", choices=LOOPS, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.steps < 1 or given.opening < 0 or not given.folder.is_dir():
        parser.error("--steps must be 1 or more, --opening 0 or more, and --folder a folder")
    if given.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no CUDA card. To try the script: --device cpu --shape tiny")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    device, qlora = torch.device(given.device), given.qlora
    if qlora is None:
        qlora = device.type == "cuda" and bool(importlib.util.find_spec("bitsandbytes"))
    precision = {"bf16": not given.float32 and has_bf16(device), "qlora": qlora}
    if given.loop:
        print(json.dumps(measure(given, device, **precision)))
        return
    result = compare(given, device, **precision)
    if given.json:
        print(json.dumps(result))
    else:
        print(", ".join(f"{key} {value}" for key, value in result.items() if key != "loops"))
        for loop, one in result["loops"].items():
            figures = "{peak_gb} GB at the peak, {tokens_per_second} tokens a second"
            print(f"{loop:<7}", one.get("error") or figures.format(**one))
    sys.exit("error" in result["loops"]["habitd"])


if __name__ == "__main__":
    main()
