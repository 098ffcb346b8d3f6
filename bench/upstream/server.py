"""An OpenAI-compatible server that answers each row of a stream at once."""

import json
import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from habitd.daemon.text import as_text, to_json

Row = dict[str, Any]


def answers(rows: list[Row], wrong: float = 0) -> dict[str, Any]:
    """By input. That share of them, at random, is another row's answer."""
    rng, table = random.Random(0), {row["input"]: row["expected"] for row in rows}
    right = [*table.values()]
    for input in rng.sample([*table], round(wrong * len(table))):
        table[input] = rng.choice([one for one in right if one != table[input]])
    return table


def drifted(table: dict[str, str]) -> dict[str, str]:
    """A third of the labels, and at least two, each take the meaning of the next."""
    labels = sorted({*table.values()})
    moved = random.Random(0).sample(labels, max(round(len(labels) / 3), 2))
    renamed = dict(zip(moved, [*moved[1:], moved[0]], strict=True))
    return {input: renamed.get(label, label) for input, label in table.items()}


@contextmanager
def serving(table: dict[str, Any]) -> Iterator[str]:
    """Yields its URL. It answers from the table as that is at the time."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def do_POST(self) -> None:
            asked = json.loads(self.rfile.read(int(self.headers["content-length"])))
            kind, body = _reply(asked, table[asked["messages"][-1]["content"]])
            self.send_response(200)
            self.send_header("content-type", kind)
            self.send_header("content-length", str(len(body.encode())))
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *_: object) -> None: ...

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def _reply(asked: Row, answer: Any) -> tuple[str, str]:
    """The content type, and the body."""
    message, reason = {"role": "assistant", "content": as_text(answer)}, "stop"
    if asked.get("tools"):
        function = {"name": answer["name"], "arguments": to_json(answer["arguments"])}
        call = {"index": 0, "id": "call_0", "type": "function", "function": function}
        message, reason = message | {"content": None, "tool_calls": [call]}, "tool_calls"

    def completion(kind: str, **choice: object) -> str:
        head = {"id": "chatcmpl-0", "object": kind, "created": 0, "model": asked["model"]}
        return json.dumps(head | {"choices": [{"index": 0, **choice}]})

    if not asked.get("stream"):
        whole = completion("chat.completion", message=message, finish_reason=reason)
        return "application/json", whole
    first = completion("chat.completion.chunk", delta=message, finish_reason=None)
    last = completion("chat.completion.chunk", delta={}, finish_reason=reason)
    return "text/event-stream", "".join(f"data: {one}\n\n" for one in (first, last, "[DONE]"))
