"""Train, export and swap, on each device that is there."""

import asyncio
import time
from contextlib import closing

import pytest
import torch

from habitd.daemon.agent.prompt import PromptContext, Prompter
from habitd.daemon.background import BackgroundPauser
from habitd.daemon.config.agent import AgentSpec
from habitd.daemon.config.job import Example, TrainConfig, TrainingJob
from habitd.daemon.learning.trainer_process import run_trainer
from habitd.daemon.memory.recall import Recall
from habitd.daemon.models import download
from habitd.daemon.models.llama.engine import Engine
from habitd.daemon.models.llama.vocabulary import Vocabulary
from habitd.daemon.models.local import encode
from habitd.daemon.models.template import ChatTemplate
from habitd.store.experience import Memory
from habitd.store.outputs import Text
from tests.support.tiny import SMALL_MODEL

PRESENT = {"cpu": True, "cuda": torch.cuda.is_available(), "mps": torch.mps.is_available()}
ANSWERS = {"apple": "north", "hammer": "south", "salmon": "west"}


@pytest.mark.model
@pytest.mark.parametrize("device", PRESENT)
async def test_train_export_swap_and_continue(device, tmp_path):
    if not PRESENT[device]:
        pytest.skip(f"there is no {device} device")
    base, gguf = download.weights(SMALL_MODEL), download.quantized(SMALL_MODEL)
    pauser, freezes = BackgroundPauser(), []
    first, second = tmp_path / "first", tmp_path / "second"
    spec = AgentSpec(output="label", labels=tuple(ANSWERS.values()))

    async def train(folder, parent, report=lambda progress: None, **recipe):
        folder.mkdir()
        memories = (Memory(n, str(n), text, Text(ANSWERS[text])) for n, text in enumerate(ANSWERS))
        job = TrainingJob(
            agent="a",
            spec=spec,
            recipe=TrainConfig(device=device, **recipe),
            base=base,
            gguf=gguf,
            parent=parent,
            examples=tuple(Example(memory=memory) for memory in memories),
            threads=torch.get_num_threads(),  # more than its cores would stall every later test
        )
        return await run_trainer(job, folder, report, pauser)

    report = await train(first, None, distill_share=0.99, distill_from=("answers",))
    assert report.device == device
    assert report.sampled > report.wrong >= report.distilled > 0

    async def freeze():
        with pauser.paused():
            await asyncio.sleep(5)

    # At this rate, all that it knows is its parent's.
    start = time.monotonic()
    report = await train(
        second,
        first,
        lambda _: freezes or freezes.append(asyncio.create_task(freeze())),
        learning_rate=1e-9,
        minutes=0.01,
    )
    assert report.minutes * 60 < time.monotonic() - start - 4  # frozen time is not counted

    with closing(Vocabulary(gguf)) as vocabulary, closing(Engine(gguf, 256, 1)) as engine:
        prompter = Prompter("a", spec, template := ChatTemplate(vocabulary))
        contexts = [PromptContext(Recall.of_nothing(text, set())) for text in ANSWERS]
        requests = [encode(template, prompter.request(context)) for context in contexts]

        def answers(folder):
            adapter = {"adapter": folder and str(folder / "adapter.gguf")}
            asked = [request.model_copy(update=adapter) for request in requests]
            return [template.read(one.tokens) for one in engine.generate(asked)]

        assert answers(first) == answers(second) == list(ANSWERS.values()) != answers(None)
