"""The policy on a local token model: text requests to token ids, and tokens back to text."""

from collections.abc import AsyncIterator
from dataclasses import dataclass

from habitd.daemon.models.base import (
    Completion,
    Delta,
    Generation,
    LogitBias,
    Request,
    StopReason,
    TokenModel,
    TokenRequest,
    Tokens,
    Usage,
)
from habitd.daemon.models.template import ChatTemplate

_HALF_A_CHARACTER = "\ufffd"


@dataclass(frozen=True)
class LocalPolicy:
    model: TokenModel
    template: ChatTemplate

    @property
    def problem(self) -> str | None:
        return self.model.problem

    async def prepare(self, request: Request) -> None:
        await self.model.prepare(encode(self.template, request))

    async def generate(self, request: Request) -> AsyncIterator[Delta | Completion]:
        encoded = encode(self.template, request)
        written: Tokens = ()
        sent = ""
        async for piece in self.model.generate(encoded):
            if isinstance(piece, Generation):
                completion = decode(self.template, encoded, piece)
                text = completion.text  # with what the grammar forced, which takes no step
            else:
                written += piece
                text = self.template.read(written[: request.max_tokens]).rstrip(_HALF_A_CHARACTER)
            if request.stream and text != sent and text.startswith(sent):
                yield Delta(text.removeprefix(sent))
                sent = text
        yield completion


def encode(template: ChatTemplate, request: Request) -> TokenRequest:
    text, lead = template.tokenizer.text, '" " ' if template.lead else ""
    return TokenRequest(
        agent=request.agent,
        prompt=template.encode(request.prompt),
        fixed=len(template.opening(request.prompt.system)),
        grammar=f"start: {lead}{request.start}\n{request.rules}",
        stop=template.stop,
        max_tokens=request.max_tokens,
        adapter=request.adapter,
        biases=tuple(
            LogitBias(opening=(template.completion if b.whole else text)(b.text), bonus=b.bonus)
            for b in request.biases
        ),
        banned=tuple(completion.branch for completion in request.failed),
        drafts=tuple(map(text, request.drafts)),
        reference=() if request.reference is None else template.completion(request.reference),
        stream=request.stream,
    )


def decode(template: ChatTemplate, request: TokenRequest, generation: Generation) -> Completion:
    tokens, closest = generation.tokens, generation.closest_call
    return Completion(
        text=template.read(tokens[: request.max_tokens]),
        stop=StopReason.DONE if tokens[-1:] == (template.stop,) else StopReason.LENGTH,
        probability=generation.probability,
        usage=Usage(len(request.prompt), len(tokens)),
        forced=closest is None,
        branch=() if closest is None else tokens[: closest + 1],
        log_likelihood=generation.log_likelihood,
    )
