"""Smaller quantizations under the same adapter, on held-out training rows, with full prompts."""

import asyncio
import ctypes
import sys
import time
from contextlib import AsyncExitStack
from pathlib import Path

import llama_cpp as llama

from common import processes
from common.harness import Stream, gain
from habitd.daemon.config.load import load
from habitd.daemon.evaluation.evaluator import Evaluator
from habitd.daemon.models import download
from habitd.daemon.models.base import BATCH
from habitd.daemon.models.gguf.convert import convert
from habitd.daemon.models.llama.supervisor import Supervisor
from habitd.daemon.models.llama.worker import WorkerSettings
from habitd.daemon.models.local import LocalPolicy
from habitd.daemon.models.template import ChatTemplate
from habitd.daemon.server.app import Core

ROWS = 64
SMALLER = {"q4_0": llama.LLAMA_FTYPE_MOSTLY_Q4_0, "q4_k_m": llama.LLAMA_FTYPE_MOSTLY_Q4_K_M}


def measure(stream: Stream, data: Path) -> dict[str, float]:
    with processes.scratch(stream, data) as path:
        return asyncio.run(_measure(path, stream.agent))


async def _measure(path: Path, name: str) -> dict[str, float]:
    async with Core.open(load(path)) as core, AsyncExitStack() as stack:
        agent, model = core.agents[name], core.config.model
        spec, adapter = agent.spec, agent.adapters.serving().gguf
        convert(download.weights(model.base), whole := path.with_name("f32.gguf"), quantize=False)
        files = {"q8_0": core.runtime.gguf} | {kind: _quantized(whole, kind) for kind in SMALLER}
        template, evaluators = core.runtime.tokens, {}
        assert isinstance(template, ChatTemplate)
        context = spec.max_prompt_tokens + spec.max_output_tokens
        for kind, gguf in files.items():
            worker = Supervisor(
                WorkerSettings(gguf=gguf, context=context, threads=model.cores), 600
            )
            stack.push_async_callback(worker.close)
            policy = LocalPolicy(worker, template)
            await policy.prepare(agent.prompter.probe(adapter))
            evaluators[kind] = Evaluator(agent, await agent.memory.current(), policy)

        tasks, seconds = evaluators["q8_0"].tasks[:ROWS], dict.fromkeys(files, 0.0)
        right = {kind: [] for kind in files}
        served = await agent.deployment(agent.adapters.serving().adapter)
        for start in range(0, len(tasks), BATCH):
            for kind, one in evaluators.items():
                began = time.perf_counter()
                right[kind] += [t.right for t in await one.run(served, tasks[start:][:BATCH])]
                seconds[kind] += time.perf_counter() - began
    figures = {}
    for kind in SMALLER:
        figures[f"{kind}_speedup"] = seconds["q8_0"] / seconds[kind]
        figures |= gain(f"{kind}_gain", right[kind], right["q8_0"])
    return figures


def _quantized(whole: Path, kind: str) -> Path:
    settings, target = llama.llama_model_quantize_default_params(), whole.with_stem(kind)
    settings.ftype = SMALLER[kind]
    if llama.llama_model_quantize(bytes(whole), bytes(target), ctypes.byref(settings)):
        sys.exit(f"llama.cpp could not quantize to {kind}")
    return target
