"""Agents and adapters taking turns at one context, without reading their prefixes again."""

from dataclasses import dataclass
from pathlib import Path
from typing import cast

import llama_cpp as llama

from habitd.daemon.policy.context import Context, Snapshot
from habitd.store.errors import HabitError

KEPT = 4


@dataclass
class _Seat:
    adapter: llama.llama_adapter_lora_p | None
    fixed: int = 0
    prefix: Snapshot | None = None


class Seats:
    """A cached prefix belongs to one agent with one adapter file, and no other ever gets it."""

    def __init__(self, model: llama.llama_model_p, context: Context) -> None:
        self._model, self._context = model, context
        self._seats: dict[object, _Seat] = {}  # the last is at the context

    def take(self, agent: str, adapter: str | None, fixed: int) -> None:
        """If the adapter does not load, all stays as it was."""
        key = (agent, adapter, adapter and _version(Path(adapter)))
        present = next(reversed(self._seats.values()), None)
        seat = self._seats.pop(key, None) or _Seat(self._load(adapter) if adapter else None)
        self._seats[key] = seat
        if seat is not present:
            if present:
                self._context.keep(0, present.fixed)
                present.prefix = self._context.save(0)
            self._context.attach(seat.adapter)
            if seat.prefix:
                self._context.restore(0, seat.prefix)
        seat.fixed = fixed
        if len(self._seats) > KEPT and (old := self._seats.pop(next(iter(self._seats))).adapter):
            llama.llama_adapter_lora_free(old)  # not the attached one: freeing does not detach

    def _load(self, path: str) -> llama.llama_adapter_lora_p:
        if not (adapter := llama.llama_adapter_lora_init(self._model, bytes(Path(path)))):
            raise HabitError(f"cannot load {path}: it is truncated, or made for another model")
        return cast(llama.llama_adapter_lora_p, adapter)


def _version(path: Path) -> object:
    try:
        stat = path.stat()
    except OSError as error:
        raise HabitError(f"cannot load {path}: {error.strerror}") from None
    return stat.st_ino, stat.st_size, stat.st_ctime_ns
