"""Text from outside: decoded however an editor saved it, and cut short where it must be."""

import codecs


def decode(raw: bytes) -> str:
    """UTF-8 or UTF-16, and failing those Windows-1252. Raises ValueError if it is none of them."""
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return raw.decode("utf-16")
    if b"\0" in raw[:2]:
        return raw.decode("utf-16-le" if raw[0] else "utf-16-be")
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        # With valid UTF-8 beside the bad byte it is a damaged file, not another encoding.
        if not raw.decode(errors="ignore").isascii():
            raise
        return raw.decode("cp1252")


def abridged(text: str, most: int) -> str:
    left_out = len(text) - most
    return text if left_out <= 24 else f"{text[:most]}... ({left_out} more characters)"
