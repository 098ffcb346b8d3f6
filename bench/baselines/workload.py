"""What every baseline is given, and how its answers are graded."""

import json
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from common import processes
from common.harness import BENCH, Stream
from habitd.daemon.agent.prompt import Prompter
from habitd.daemon.cli.batches import TIMED
from habitd.daemon.config.load import load
from habitd.daemon.models import download
from habitd.daemon.models.embedder import OnnxEmbedder
from habitd.daemon.models.llama.vocabulary import Vocabulary
from habitd.daemon.models.template import ChatTemplate
from habitd.daemon.outputs.base import Invalid
from habitd.daemon.outputs.metrics import metric_for
from habitd.store.outputs import Output

SLOTS = 4  # requests that llama-server answers at once, after the timed ones

Messages = list[dict[str, str]]
Results = dict[str, Any]
"""`right` for each row, mean `ms` for a task, and `minutes` of learning."""


class Workload:
    """The rows, the base model and the embedder of one stream."""

    def __init__(self, stream: Stream, train_rows: int, test_rows: int) -> None:
        self.settings = load(stream.folder / "config.toml")
        self.train, self.test = stream.rows("train", train_rows), stream.rows("test", test_rows)
        model, self.spec = self.settings.model, self.settings.agents[stream.agent]
        self.gguf = model.gguf or download.quantized(model.base)
        prompter = Prompter(stream.agent, self.spec, ChatTemplate(Vocabulary(self.gguf)))
        self.format, self.system = prompter.format, prompter.system
        self._metric = metric_for(self.spec)
        self.inputs = [row["input"] for row in self.train]
        self.answers = [self.format.write(self._expected(row)) for row in self.train]

    @cached_property
    def _embedder(self) -> OnnxEmbedder:
        return OnnxEmbedder(self.settings.model.embedder)

    def embed(self, texts: Sequence[str]) -> tuple[np.ndarray, float]:
        """The texts' vectors, and the seconds that they took."""
        embed, start = self._embedder.embed, time.perf_counter()
        return np.array([embed(text) for text in texts]), time.perf_counter() - start

    def grade(self, texts: Sequence[str], seconds: float, learning: float) -> Results:
        """From an answer to each test row, the seconds for one, and the seconds of learning."""

        def is_right(text: str, row: dict[str, Any]) -> bool:
            try:
                output = self.format.check(self.format.read(text.strip()))
                return self._metric(output, self._expected(row)) == 1
            except Invalid:
                return False

        right = [is_right(t, row) for t, row in zip(texts, self.test, strict=True)]
        return {"right": right, "ms": 1000 * seconds, "minutes": learning / 60}

    def chat(
        self, dialogues: Sequence[Messages], adapter: Path | None = None
    ) -> tuple[list[str], float]:
        """llama-server's greedy answers, and the mean seconds of the first few, asked singly."""
        context = self.spec.max_prompt_tokens + self.spec.max_output_tokens
        most = min(self.spec.max_output_tokens, max(map(len, self.answers)))

        def ask(messages: Messages) -> str:
            body = {"messages": messages, "temperature": 0, "max_tokens": most}
            reply = processes.HTTP.post(f"{url}/v1/chat/completions", json=body).raise_for_status()
            return reply.json()["choices"][0]["message"]["content"] or ""

        threads = self.settings.model.cores
        with processes.llama_server(self.gguf, adapter, threads, 2 * context, SLOTS) as url:
            ask(dialogue(dialogues[0][0]["content"], "Hello"))  # it warms the cache
            texts, seconds = zip(*(_timed(ask, one) for one in dialogues[:TIMED]), strict=True)
            with ThreadPoolExecutor(SLOTS) as pool:
                return [*texts, *pool.map(ask, dialogues[TIMED:])], fmean(seconds)

    def _expected(self, row: dict[str, Any]) -> Output:
        return self.format.check(Output.of(row["expected"]))


def dialogue(system: str, *turns: str) -> Messages:
    roles = ("user", "assistant")
    said = ({"role": roles[n % 2], "content": text} for n, text in enumerate(turns))
    return [{"role": "system", "content": system}, *said]


def run_script(name: str, **job: object) -> Any:
    """Runs run_NAME.py on that job, and returns what it prints."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "job.json")).write_text(json.dumps(job, default=np.ndarray.tolist))
        script = BENCH / "baselines" / f"run_{name}.py"
        quiet = {"MEM0_TELEMETRY": "False", "MEM0_DIR": folder, "HF_HUB_OFFLINE": "1"}
        return processes.json_from(processes.peers_python(), "-P", script, path, **quiet)


def _timed(ask: Callable[[Messages], str], messages: Messages) -> tuple[str, float]:
    start = time.perf_counter()
    return ask(messages), time.perf_counter() - start
