"""Time and accuracy per task, beside llama-server with the same GGUF and adapter."""

import asyncio
import itertools
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import llama_cpp
import numpy as np
from pydantic import JsonValue

from common import processes
from common.harness import Stream, gain
from habitd.daemon.agent.prompt import Prompter
from habitd.daemon.config.load import load
from habitd.daemon.models.base import Tokens
from habitd.daemon.models.template import ChatTemplate
from habitd.daemon.outputs.base import Invalid, OutputFormat
from habitd.daemon.outputs.metrics import Metric
from habitd.daemon.server.app import Core
from habitd.store.outputs import Output

EXAMPLES = 6
BLOCK = 10  # rows that one side answers before the other's turn, so that both meet the same noise
SAME_BUILD_ROWS = 15


@dataclass(frozen=True)
class Setup:
    gguf: Path
    adapter: str | None
    threads: int
    format: OutputFormat
    metric: Metric
    stop: int
    max_tokens: int
    prompts: list[Tokens]  # made beforehand, so the peers pay nothing for recall

    @property
    def context(self) -> int:
        return max(map(len, self.prompts)) + self.max_tokens

    def is_right(self, output: JsonValue, expected: JsonValue) -> bool:
        return output is not None and self.metric(Output.of(output), Output.of(expected)) == 1


def measure(stream: Stream, data: Path, count: int) -> dict[str, float]:
    rows = stream.rows("test", count)
    inputs = ["Hello", *(row["input"] for row in rows)]  # the first only warms the caches
    with processes.scratch(stream, data) as path:
        setup = asyncio.run(_set_up(path, stream.agent, inputs))
        same_build, ours, unabridged, theirs = _same_build(setup), [], [], []
        with (
            processes.daemon(stream, data) as daemon,
            processes.daemon(stream, data, shortcuts=False) as thorough,
            processes.llama_server(setup.gguf, setup.adapter, setup.threads, setup.context) as url,
        ):
            try:
                for start in range(0, len(inputs), BLOCK):
                    for side, answers in ((daemon, ours), (thorough, unabridged)):
                        side.process.resume()
                        answers += map(side.ask, inputs[start : start + BLOCK])
                        side.process.suspend()  # or its indexing would run on another's clock
                    theirs += (
                        _complete(url, setup, p) for p in setup.prompts[start : start + BLOCK]
                    )
                    time.sleep(0.5)  # its threads spin for a while
            finally:
                daemon.process.resume()
                thorough.process.resume()
            megabytes = daemon.megabytes()
        sides = [side[1:] for side in (ours, unabridged, theirs)]
        right, unabridged_right, peer_right = (
            [setup.is_right(out, row["expected"]) for (out, _), row in zip(side, rows, strict=True)]
            for side in sides
        )
    ours_N, unabridged_N, theirs_N = (np.array([seconds for _, seconds in side]) for side in sides)
    draws_BN = np.random.default_rng(0).integers(len(rows), size=(2000, len(rows)))
    low, high = np.quantile(theirs_N[draws_BN].sum(1) / ours_N[draws_BN].sum(1), [0.025, 0.975])
    return {
        "serve_rows": len(rows),
        "serve_ratio": theirs_N.mean() / ours_N.mean(),
        "serve_ratio_low": low,
        "serve_ratio_high": high,
        "serve_ms": 1000 * ours_N.mean(),
        "serve_p50_ms": 1000 * np.median(ours_N),
        "peer_serve_ms": 1000 * theirs_N.mean(),
        "same_build_ratio": fmean(same_build) / ours_N[: len(same_build)].mean(),
        "accuracy": fmean(right),
        "peer_accuracy": fmean(peer_right),
        **gain("accuracy_drop", peer_right, right),
        **gain("shortcut_drop", unabridged_right, right),
        "no_shortcuts_ms": 1000 * unabridged_N.mean(),
        "daemon_mb": megabytes,
    }


async def _set_up(path: Path, name: str, inputs: list[str]) -> Setup:
    async with Core.open(load(path)) as core:
        agent, template, prompts = core.agents[name], core.runtime.tokens, []
        assert isinstance(template, ChatTemplate) and core.runtime.gguf
        spec, index = agent.spec, await agent.memory.current()
        prompter = Prompter(name, spec.model_copy(update={"memories": EXAMPLES}), template)
        for input in inputs:
            recall = index.recall(input, await agent.memory.embed(input))
            prompts.append(template.encode(prompter.prompt(input, prompter.context(recall).shown)))
        model = (core.runtime.gguf, agent.adapters.serving().gguf, core.config.model.cores)
        return Setup(
            *model, agent.format, agent.metric, template.stop, spec.max_output_tokens, prompts
        )


def _complete(url: str, setup: Setup, prompt: Tokens) -> tuple[JsonValue, float]:
    body = {"prompt": prompt, "n_predict": setup.max_tokens, "cache_prompt": True}
    start = time.perf_counter()
    reply = processes.HTTP.post(
        f"{url}/completion", json=body | {"samplers": ["top_k"], "top_k": 1}
    )
    text, seconds = reply.raise_for_status().json()["content"], time.perf_counter() - start
    try:
        return setup.format.check(setup.format.read(text)).value, seconds
    except Invalid:
        return None, seconds


def _same_build(setup: Setup) -> list[float]:
    """Times the peer's prompts on habitd's llama.cpp, as conda-forge's is built for any CPU."""
    model = llama_cpp.Llama(
        str(setup.gguf),
        lora_path=setup.adapter,
        n_ctx=setup.context,
        n_threads=setup.threads,
        n_threads_batch=setup.threads,
        verbose=False,
    )
    seconds = []
    with closing(model):
        for prompt in setup.prompts[: 1 + SAME_BUILD_ROWS]:
            start = time.perf_counter()
            tokens = model.generate(prompt, temp=0, repeat_penalty=1)
            _ = setup.stop in itertools.islice(tokens, setup.max_tokens)
            seconds.append(time.perf_counter() - start)
    return seconds[1:]
