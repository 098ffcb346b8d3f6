"""An OpenAI-compatible endpoint, on loopback."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def saying(text, finish="stop"):
    choice = {"message": {"content": text}, "finish_reason": finish}
    return 200, {}, json.dumps({"choices": [choice]})


def calling(name, arguments):
    call = {"id": "c1", "type": "function", "function": {"name": name, "arguments": arguments}}
    choice = {"message": {"tool_calls": [call]}, "finish_reason": "tool_calls"}
    return 200, {}, json.dumps({"choices": [choice]})


def event(text=None, finish=None):
    """One server-sent event of a streamed reply."""
    choice = {"delta": {} if text is None else {"content": text}, "finish_reason": finish}
    return f"data: {json.dumps({'choices': [choice]}, ensure_ascii=False)}\n\n".encode()


class _Server(ThreadingHTTPServer):
    request_queue_size = 256  # some tests connect many times at once


@contextmanager
def listening():
    """Yields a server whose `reply` maps a request's body to a status, headers and a body.

    The body is a string, or chunks of bytes that are sent as they come.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.answer(json.loads(self.rfile.read(int(self.headers["content-length"]))))

        def do_GET(self):
            self.answer(None)

        def answer(self, asked):
            server.heard.append((self.path, self.headers["authorization"], asked))
            status, headers, body = server.reply(asked)
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            for chunk in [body.encode()] if isinstance(body, str) else body:
                self.wfile.write(chunk)

        def log_message(self, *_):
            pass

    with _Server(("127.0.0.1", 0), Handler) as server:
        server.heard, server.handle_error = [], lambda *_: None
        server.table = {"url": f"http://127.0.0.1:{server.server_port}/v1", "model": "big"}
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()
