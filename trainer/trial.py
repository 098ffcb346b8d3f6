"""`python -m habitd.trainer.trial FOLDER RECIPE` is the trainer's side of `doctor --gpu`.

It makes a tiny random model in FOLDER, converts it, trains an adapter and samples from that.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import tokenizers
import torch
import transformers

from habitd.daemon.background import private_stdout
from habitd.daemon.config.job import GGUF, MODEL, TrainConfig
from habitd.daemon.models import trial
from habitd.daemon.models.gguf.convert import convert
from habitd.daemon.models.llama.vocabulary import Vocabulary
from habitd.daemon.models.template import ChatTemplate
from habitd.store.errors import HabitError
from habitd.trainer.distill.losses import Target
from habitd.trainer.export import save
from habitd.trainer.model.decoder import TorchDecoder
from habitd.trainer.model.device import choose, run_kernels
from habitd.trainer.model.packing import TokenPath
from habitd.trainer.model.student import Student, has_bf16
from habitd.trainer.model.updates import Updater

MOST_STEPS, RATE, LEARNT = 200, 3e-3, 0.02  # LEARNT is a loss
TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {{ m.content }}<|im_end|>{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)


def steps(folder: Path, recipe: TrainConfig) -> Iterator[str]:
    """Runs each of TRAINER_STEPS, and yields what it found. With "auto", it must be on a GPU."""
    chosen = choose(recipe.device)
    if (device := chosen.device).type == "cpu" and recipe.device != "cpu":
        raise HabitError(chosen.fallback or "this machine has no GPU, or no driver for it")
    run_kernels(device)
    yield f"torch {torch.__version__} runs one on {_name(device)}"

    _make_model(folder / MODEL)
    convert(folder / MODEL, folder / GGUF)
    template = ChatTemplate(Vocabulary(folder / GGUF))
    yield "a tiny random model became a GGUF"

    bf16, requests = recipe.bf16 and has_bf16(device), trial.requests(template)
    student = Student(folder / MODEL, device, rank=8, parent=None, bf16=bf16, qlora=recipe.qlora)
    lessons = zip(requests, map(template.completion, trial.LESSONS.values()), strict=True)
    batch = [[Target(TokenPath(request.prompt, answer))] for request, answer in lessons]
    updater, losses = Updater(student), list[float]()
    while len(losses) < MOST_STEPS and (not losses or losses[-1] > LEARNT):
        losses.append(updater.step(batch, RATE))
    how = f"{'bf16' if bf16 else 'float32'}{', with QLoRA,' * recipe.qlora}"
    fell = f"{len(losses)} steps in {how} took the loss from {losses[0]:.2f} to {losses[-1]:.2f}"
    if not losses[-1] <= LEARNT:  # or it is not a number
        raise HabitError(f"it did not learn: {fell}")
    save(student, folder)
    yield fell

    trial.grade(template, TorchDecoder(student, folder / GGUF).generate(requests))
    yield f"the student gives all {len(requests)} answers under a grammar, in torch"


def _name(device: torch.device) -> str:
    if device.type != "cuda":
        return f"the {device.type}"
    free, total = torch.cuda.mem_get_info()
    return f"{torch.cuda.get_device_name()}, with {free / 1e9:.1f} of {total / 1e9:.1f} GB free"


def _make_model(folder: Path) -> None:
    """A Qwen3, as the GPU presets are, with a token for each byte."""
    as_bytes = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    vocab = {piece: n for n, piece in enumerate([*sorted(as_bytes.alphabet()), "th"])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocab, [("t", "h")]))
    tokenizer.pre_tokenizer = as_bytes
    saved = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<|im_end|>", chat_template=TEMPLATE
    )
    saved.save_pretrained(folder)
    config = transformers.Qwen3Config(
        vocab_size=len(saved),
        hidden_size=128,
        intermediate_size=256,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=1,
        head_dim=64,
        initializer_range=0.1,
    )
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)


def main(folder: Path, recipe: TrainConfig) -> None:
    say = private_stdout()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    try:
        for found in steps(folder, recipe):
            say(trial.StepResult(ok=True, found=found).model_dump_json())
    except Exception as error:  # whatever a library raises is the finding
        cause = str(error) if isinstance(error, HabitError) else f"{type(error).__name__}: {error}"
        say(trial.StepResult(ok=False, found=" ".join(cause.split())[:600]).model_dump_json())


if __name__ == "__main__":
    main(Path(sys.argv[1]), TrainConfig.model_validate_json(sys.argv[2]))
