"""Reading an HTTP request's body."""

from starlette.requests import Request

from habitd.daemon.payloads import MOST_BYTES, text_of


async def body_text(request: Request, most: int = MOST_BYTES) -> str:
    """Stops reading at the limit."""
    raw = bytearray()
    async for chunk in request.stream():
        raw += chunk
        if len(raw) > most:
            break
    return text_of(bytes(raw), most)
