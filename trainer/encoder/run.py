"""One encoder's job, from the base model to a quantized ONNX file."""

import logging
import math
import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path

import onnx
import torch
import transformers
from onnxruntime.quantization import quantize_dynamic
from tokenizers import Tokenizer

from habitd.daemon.config.job import EncoderJob, OnProgress, Progress, fold_file
from habitd.daemon.config.report import TrainingReport
from habitd.daemon.models.encoder import WINDOW, windows
from habitd.daemon.models.encoder_files import TOKENIZER
from habitd.daemon.outputs.frames import Frame, Inventory
from habitd.daemon.text import unslug
from habitd.store import adapters
from habitd.store.errors import HabitError
from habitd.trainer.encoder.network import Network
from habitd.trainer.encoder.onnx_export import export
from habitd.trainer.encoder.samples import LONGEST, Sampler
from habitd.trainer.model.device import claim
from habitd.trainer.model.student import has_bf16


@dataclass(frozen=True)
class Recipe:
    batch: int
    body_rate: float
    passes: int  # after which more gains nothing
    fewest_steps: int


# Classes need little tuning, and more makes the body forget. Tags must be learnt from nothing.
CLASSES = Recipe(batch=16, body_rate=1.5e-4, passes=5, fewest_steps=20)
TAGS = Recipe(batch=8, body_rate=2e-4, passes=20, fewest_steps=200)
MORE_TAGS = Recipe(batch=8, body_rate=1.5e-4, passes=10, fewest_steps=100)
HEAD_RATE, CENTRE_RATE, WARM_UP = 3e-3, 1e-3, 10
SEEDS = 5  # texts whose mean is a choice's first centre
FOLD_SHARE = 0.65  # of the time, for the fold from which a tagger goes on
GPU_BYTES = 2 * 10**9

Trained = tuple[Network, float]
"""With its passes."""


def run_encoder(
    job: EncoderJob, folder: Path, clock: Callable[[], float], report: OnProgress
) -> TrainingReport:
    """Leaves the encoder in `folder`, and beside it one for each fold that there was time for."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(job.threads)
    examples = [(one.input, Frame(one.choice, one.fields)) for one in job.examples]
    # Loading counts against the budget, but may not use up more than half of it.
    begin = clock()
    budget = max(job.seconds - begin, job.seconds / 2)

    def train(fold: int | None, share: float, earlier: Network | None = None) -> Trained:
        """Without that fold, for at most that share of the budget."""
        start = clock()

        def progress(done: float) -> float:
            done = max(done, (clock() - start) / (share * budget))
            shown = (clock() - begin) / budget if job.folds else done
            report(Progress(stage="training the encoder", done=min(shown, 1)))
            return done

        own = [one for n, one in enumerate(examples) if fold is None or n % job.folds != fold]
        name = adapters.ENCODER if fold is None else fold_file(fold)
        return _train(job, own, folder / name, progress, earlier)

    if job.folds and any(frame.fields for _, frame in examples):
        # Tags take all the time that there is, so the served encoder goes on from one fold's.
        network, first = train(0, FOLD_SHARE)
        passes = first + train(None, 1 - FOLD_SHARE, network)[1]
    else:
        passes = train(None, 1)[1]
        each = clock() - begin
        for fold in range(job.folds):
            if clock() + each <= begin + budget:  # one that is cut short would score too low
                train(fold, 1)
    return TrainingReport(
        minutes=round(clock() / 60, 2), fresh=len(examples), passes=round(passes, 2)
    )


def _train(
    job: EncoderJob,
    examples: Sequence[tuple[str, Frame]],
    target: Path,
    progress: Callable[[float], float],
    earlier: Network | None,
) -> Trained:
    """Writes one encoder, which starts from the weights of `earlier` if that is given.

    `progress` takes the share of the steps that is done, and returns that or the time's, if larger.
    """
    torch.manual_seed(job.seed)
    inventory, device = (
        Inventory.of(examples, job.descriptions),
        claim(job.device, lambda _: GPU_BYTES).device,
    )
    try:
        tokenizer = Tokenizer.from_file(str(job.base / TOKENIZER))
        network = Network(job.base, inventory).to(device)
    except Exception as error:  # both libraries raise plain ones
        raise HabitError(f"model.encoder cannot be loaded: {error}") from None
    if earlier:
        network.go_on_from(earlier)
    tokenizer.no_padding()
    tokenizer.enable_truncation(WINDOW)
    # A choice's name or description is one more of its examples.
    names = {name: job.descriptions.get(name) or unslug(name) for name in inventory.choices if name}
    examples = [*((text, Frame(name, {})) for name, text in names.items()), *examples]
    members = defaultdict[str, list[str]](list)
    for text, frame in examples:
        members[frame.choice].append(text[:LONGEST])
    network.start_centres(
        [[windows(tokenizer, t)[0] for t in members[name][:SEEDS]] for name in inventory.choices]
    )

    recipe = MORE_TAGS if earlier else TAGS if inventory.slots else CLASSES
    groups = {
        recipe.body_rate: [weight for weight in network.body.parameters() if weight.requires_grad],
        HEAD_RATE: [*network.tags.parameters(), *network.implied.parameters()],
        CENTRE_RATE: [network.centres_CD, network.shapes.weight],
    }
    optimizer = torch.optim.AdamW([{"params": one} for one in groups.values()], fused=True)
    sampler = Sampler(examples, inventory, tokenizer, random.Random(job.seed))
    in_pass = math.ceil(len(examples) / recipe.batch)
    steps, step = max(recipe.passes * in_pass, recipe.fewest_steps), 0
    for step, batch in enumerate(chain.from_iterable(sampler.epoch(recipe.batch) for _ in count())):
        if (done := progress(step / steps)) >= 1:
            break
        for group, rate in zip(optimizer.param_groups, groups, strict=True):
            group["lr"] = rate * min((step + 1) / WARM_UP, 1 - done)
        with torch.autocast(device.type, torch.bfloat16, job.bf16 and has_bf16(device)):
            loss = network.loss(batch)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=device.type != "mps")
        optimizer.step()
    _write(network.cpu(), tokenizer, inventory, target)
    return network, step / in_pass


def _write(network: Network, tokenizer: Tokenizer, inventory: Inventory, target: Path) -> None:
    """With 8-bit weights, which take a quarter of the space and half of the time."""
    ids_1T, shapes_1T = network.padded(windows(tokenizer, "Any text will do."))
    draft = target.with_suffix(".part")
    export(network, {"ids": ids_1T, "shapes": shapes_1T}, {"classes": False, "tags": True}, draft)
    logging.disable(logging.WARNING)  # the quantizer advises on each call
    # Without VNNI, a processor's sums overflow unless the weights keep to 7 bits.
    quantize_dynamic(draft, draft, per_channel=True, reduce_range=True)
    logging.disable(logging.NOTSET)
    model = onnx.load(draft)
    stored = {"tokenizer": tokenizer.to_str(), "inventory": inventory.model_dump_json()}
    onnx.helper.set_model_props(model, stored)
    onnx.save(model, target)
    draft.unlink()
