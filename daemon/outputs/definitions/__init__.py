"""Named definitions for SQL: drawing one from a correction, checking it, and applying it."""

from habitd.daemon.outputs.definitions.checking import check
from habitd.daemon.outputs.definitions.drawing import define
from habitd.daemon.outputs.definitions.rewriting import apply

__all__ = ["apply", "check", "define"]
