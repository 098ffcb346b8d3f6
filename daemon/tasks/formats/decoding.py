"""A file's bytes as text, in the encoding that is named or else detected."""

import codecs
import io
import re
from itertools import islice
from typing import IO

from habitd.daemon.text import shorten
from habitd.store.errors import HabitError

BLOCK, SAMPLE_BLOCKS = 4096, 48
UNDECODED = re.compile("[\udc80-\udcff]")

_CELL = re.compile(rb'[^,;\t\n"]*[,;\t\n"]?')


def as_stream(file: IO[bytes], encoding: str | None) -> io.TextIOWrapper:
    """The text after any byte order mark. A byte that is no text becomes one of `UNDECODED`."""
    name = encoding or _detected(_sample(file))
    file.seek(0)
    try:
        text = io.TextIOWrapper(file, codecs.lookup(name).name, errors="surrogateescape")
    except (LookupError, ValueError):
        raise HabitError(f"unknown encoding {shorten(name)}; try utf-8 or cp1252") from None
    if text.read(1) != "\ufeff":
        text.seek(0)
    return text


def _sample(file: IO[bytes]) -> bytes:
    """The first cells that hold more than ASCII, since the others would drown them out."""
    file.seek(0)
    if b"\0" in (first := file.read(BLOCK)).partition(b"\n")[0]:  # UTF-16 cannot be cut at bytes
        return first
    rest = (block for block in iter(lambda: file.read(BLOCK), b"") if not block.isascii())
    cells = _CELL.findall(first + b"".join(islice(rest, SAMPLE_BLOCKS)))
    return b"".join(cell for cell in cells if not cell.isascii()).replace(b"\0", b"")


def _detected(sample: bytes) -> str:
    """UTF-8 if most of it is that: for one damaged byte, the detector would garble every row."""
    text = sample.decode(errors="surrogateescape")
    if "\0" not in text and 2 * len(UNDECODED.findall(text)) <= sum(c > "\x7f" for c in text):
        return "utf-8"
    import chardet

    era = chardet.EncodingEra.MODERN_WEB
    found = chardet.detect(sample, encoding_era=era, prefer_superset=True, compat_names=False)
    return found["encoding"] or "utf-8"
