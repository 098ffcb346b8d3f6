"""Passes on the model's text while it is written, as far as it is sure to be the turn's answer."""

from collections.abc import Callable, Collection
from dataclasses import replace

from habitd.daemon.models.base import Completion, Delta, Policy, Request, final
from habitd.daemon.outputs.base import CALL, OutputFormat
from habitd.daemon.rules.effects import is_prose
from habitd.store.outputs import Output

Listener = Callable[[str], None]
"""Gets all of the answer's text so far, each time. It must not block or raise."""


async def streamed(
    policy: Policy,
    request: Request,
    format: OutputFormat,
    rejected: Collection[Output],
    listener: Listener | None,
) -> Completion:
    """The whole completion. Only prose is streamed: other forms are checked and rewritten."""
    if not (listener and is_prose(format)) or format.must_call:
        return await final(policy.generate(request))
    written = ""
    async for piece in policy.generate(replace(request, stream=True)):
        if not isinstance(piece, Delta):
            completion = piece
        elif text := settled(written := written + piece.text, format, rejected):
            listener(text)
    return completion


def settled(written: str, format: OutputFormat, rejected: Collection[Output] = ()) -> str:
    """The start of the answer. It is empty while this may yet be a call or a rejected answer."""
    text, names = written.rstrip(), [tool.name for tool in format.tools]
    calls = (CALL, *names, "{", "[") if names else (CALL,)  # as a small model may write them
    may_call = any(text.startswith(one) or one.startswith(text) for one in calls)
    may_repeat = any(str(one).startswith(text) for one in rejected)
    return "" if may_call or may_repeat or text[:1].isspace() else text
