"""The base model on habitd's engine, with its grammar, and with no vote, retry or repair."""

from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from pydantic import JsonValue

from baselines.workload import Workload, singly
from habitd.daemon.agent.prompt import Prompter
from habitd.daemon.cli.batches import TIMED
from habitd.daemon.models import download
from habitd.daemon.models.base import Prompt, Request, TokenRequest
from habitd.daemon.models.llama.engine import Engine
from habitd.daemon.models.llama.vocabulary import Vocabulary
from habitd.daemon.models.local import encode
from habitd.daemon.models.template import ChatTemplate
from habitd.daemon.outputs.base import Invalid


class Server:
    def __init__(self, workload: Workload) -> None:
        self._workload, model = workload, workload.settings.model
        self._gguf = model.gguf or download.quantized(model.base)
        self.template = ChatTemplate(Vocabulary(self._gguf))
        self.system = Prompter(workload.agent, workload.spec, self.template).system
        self.written = [workload.format.write(one) for one in workload.expected]
        self._rules = workload.format.grammar({*map(workload.format.choice, workload.expected)})

    def answer(
        self, prompts: Sequence[Prompt], adapter: Path | None = None
    ) -> tuple[list[JsonValue], list[float]]:
        """Each prompt's greedy output, and the milliseconds of the first. The rest are batched."""
        requests = [self._request(prompt, adapter) for prompt in prompts]
        context = max(len(one.prompt) + one.max_tokens for one in requests)
        with closing(Engine(self._gguf, context, self._workload.settings.model.cores)) as engine:
            engine.prepare(requests[0], context)
            first, ms = singly(lambda one: engine.generate([one])[0], requests[:TIMED])
            generations = first + engine.generate(requests[TIMED:])
        return [self._read(self.template.read(one.tokens)) for one in generations], ms

    def _request(self, prompt: Prompt, adapter: Path | None) -> TokenRequest:
        request = Request(
            agent=self._workload.agent,
            prompt=prompt,
            start="answer",
            rules=self._rules,
            max_tokens=self._workload.spec.max_output_tokens,
            adapter=adapter and str(adapter),
            # Drafts change the speed, and not the output.
            drafts=(*(answer for _, answer in reversed(prompt.turns)), prompt.question),
        )
        return encode(self.template, request)

    def _read(self, text: str) -> JsonValue:
        with suppress(Invalid):
            return self._workload.format.read(text.strip()).value
        return None
