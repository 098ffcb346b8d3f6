"""Text helpers: decoding files, writing JSON, and wording error messages."""

import codecs
import difflib
import json
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from habitd.store.errors import HabitError

MOST_CHARACTERS = 8000  # of a tool's result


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


def shorten(value: JsonValue) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 80 else f"{text[:77]}..."


def unknown(what: str, name: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(name[:200], list(known), n=1)
    return f"unknown {what} {shorten(name)}" + (f'; did you mean "{close[0]}"?' if close else "")


def unslug(name: str) -> str:
    """The words of a name in snake, kebab or camel case."""
    return re.sub(r"[_-]|(?<=[a-z])(?=[A-Z])", " ", name)


def same_word(one: str, other: str) -> bool:
    """Whether two folded words differ at most in their endings, as "refunds" and "refunded" do."""
    shorter, longer = sorted((len(one), len(other)))
    shared = next((at for at in range(shorter) if one[at] != other[at]), shorter)
    stem = shared >= max(3, shorter - 2 * (shared > 3)) and longer - shared <= 3
    return one == other or (stem and one.isalpha() and other.isalpha())


def to_json(value: JsonValue) -> str:
    return json.dumps(value, ensure_ascii=False)


def as_text(value: JsonValue) -> str:
    return value if isinstance(value, str) else to_json(value)


def read_json(path: Path) -> Any:
    try:
        return json.loads(decode(path.read_bytes()))
    except OSError as error:
        raise HabitError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise HabitError(f"{path} is not JSON: {error}") from None


def storable(text: str) -> str:
    """Shortens a text for the log, and replaces lone surrogates."""
    return abridged(text, MOST_CHARACTERS).encode(errors="replace").decode()
