"""A larger model as an agent's upstream. Its replies are kept, so each question costs once."""

import hashlib
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

import httpx

from quality.mentor_server import mentor_table

SECONDS = 900
GREEDY = {"temperature": 0, "max_tokens": 80}


@contextmanager
def upstream_table(model: str, out: Path) -> Iterator[dict[str, Any]]:
    """Yields the `[upstream]` table. The model is loaded at the first question that is new."""
    (folder := out / "mentor").mkdir(parents=True, exist_ok=True)

    @cache
    def url() -> str:
        return stack.enter_context(mentor_table(model))["mentor"]["url"]

    def reply(body: bytes) -> bytes:
        path = folder / f"{hashlib.sha256(body).hexdigest()[:24]}.json"
        if not path.exists():
            sent = httpx.post(
                f"{url()}/chat/completions", content=body, timeout=SECONDS, trust_env=False
            )
            (draft := path.with_suffix(".part")).write_bytes(sent.raise_for_status().content)
            draft.replace(path)
        return path.read_bytes()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = reply(self.rfile.read(int(self.headers["content-length"])))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None: ...

    with HTTPServer(("127.0.0.1", 0), Handler) as server, ExitStack() as stack:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        stack.callback(server.shutdown)
        address = f"http://127.0.0.1:{server.server_port}/v1"
        yield {"url": address, "model": model, "timeout": SECONDS, "extra": GREEDY}
