"""Reading an HTTP request's body."""

from starlette.exceptions import HTTPException
from starlette.requests import Request

from habitd.daemon.payloads import MOST_BYTES, text_of


async def body_text(request: Request, most: int = MOST_BYTES) -> str:
    """Stops reading at the limit."""
    if "origin" in request.headers:  # or any web page could teach an agent on the loopback address
        raise HTTPException(403, "requests from web pages are refused")
    raw = bytearray()
    async for chunk in request.stream():
        raw += chunk
        if len(raw) > most:
            break
    return text_of(bytes(raw), most)
