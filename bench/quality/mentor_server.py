"""A real larger model as the mentor, behind llama-server."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from common.processes import llama_server
from habitd.daemon.config.schema import Model
from habitd.daemon.models import download

CONTEXT, MOST_TOKENS, SECONDS = 4096, 96, 300


@contextmanager
def mentor_table(model: str | None) -> Iterator[dict[str, Any]]:
    """Yields the config's `[mentor]` table, by its name; nothing if there is no model."""
    if not model:
        yield {}
        return
    with llama_server(download.quantized(model), None, Model().cores, CONTEXT) as url:
        extra = {"temperature": 0, "max_tokens": MOST_TOKENS}
        yield {"mentor": {"url": f"{url}/v1", "model": model, "timeout": SECONDS, "extra": extra}}
