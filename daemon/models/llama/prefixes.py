"""The model's state after each system prompt, so that it reads that text once."""

import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import cast

import llama_cpp as llama

from habitd.daemon.models.base import TokenRequest, Tokens
from habitd.daemon.models.llama.context import STEP, Context, Snapshot, common_length
from habitd.daemon.models.llama.prefix_files import PrefixFiles
from habitd.store.errors import HabitError

KEPT = 4  # adapters that stay loaded, and snapshots that stay in RAM whatever their size
MOST_KEPT, MOST_BYTES = 32, 128 * 2**20  # of snapshots in RAM
WORTH_A_FILE = 256  # tokens
MOST_WRITES, WRITES_SECONDS = 16, 86400  # of files beyond each owner's first
RESTORED_PER_READ = 64  # tokens that are restored in less time than one is read

Adapter = tuple[str, int, int, int]
"""A file's path, inode, size and time of change."""
Owner = tuple[str, Adapter | None]
"""An agent, with one version of an adapter."""


class PrefixCache:
    """A snapshot belongs to one agent with one adapter file, and no other ever gets it.

    An agent may have several, as each of its callers brings a system prompt and tools.
    """

    def __init__(self, model: llama.llama_model_p, context: Context) -> None:
        self._model, self._context = model, context
        self.files: PrefixFiles | None = None
        self._adapters: dict[Adapter, llama.llama_adapter_lora_p] = {}  # the latest in use last
        self._snapshots: dict[tuple[Owner, Tokens], Snapshot] = {}  # likewise
        self._owner: Owner = ("", None)  # of what the context holds
        self._unfinished: Tokens = ()  # a prefix of which the context holds only the start
        self._writes = deque[float](maxlen=MOST_WRITES)  # their times

    def activate(self, agent: str, adapter: str | None, prefix: Tokens = ()) -> None:
        """Puts this adapter in the context. A failed load changes nothing."""
        owner = (agent, _version(adapter) if adapter else None)
        loaded = self._loaded(owner[1]) if owner[1] else None
        if self._unfinished and (self._owner, self._unfinished) != (owner, prefix):
            self._keep(self._context.save(0))
            self._unfinished = ()
        if owner != self._owner:
            self._context.attach(loaded)
            self._owner = owner
        if len(self._adapters) > KEPT:  # never the attached one: freeing does not detach
            llama.llama_adapter_lora_free(self._adapters.pop(oldest := next(iter(self._adapters))))
            self._snapshots = {k: v for k, v in self._snapshots.items() if k[0][1] != oldest}

    def read(
        self,
        request: TokenRequest,
        wanted: Tokens,
        most: int | None = None,
        progress: Callable[[], None] = lambda: None,
    ) -> bool:
        """Starts sequence 0 with the request's prefix, on the way to the `wanted` tokens.

        Reads up to `most` tokens, and returns whether that was all. Calls `progress` between steps.
        """
        context, prefix = self._context, request.prompt[: request.fixed]
        self.activate(request.agent, request.adapter, prefix)
        if not prefix:
            return True
        reused = self._restore(prefix, wanted)
        if not (snapshot := self._snapshots.get((self._owner, prefix))) or reused < len(prefix):
            reach = len(prefix) if most is None else min(reused + most, len(prefix))
            for end in range(reused + STEP, reach, STEP):
                context.read({0: (prefix[:end], 0)})
                progress()
            context.read({0: (prefix[:reach], 0)})
            self._unfinished = prefix if reach < len(prefix) else ()
            if self._unfinished:
                return False
            snapshot = context.save(0)
        self._keep(snapshot)
        self._store(snapshot, reused)
        return True

    def _restore(self, prefix: Tokens, wanted: Tokens) -> int:
        """Returns how much of the prefix the context then holds, from itself, RAM or disk."""
        context, owner = self._context, self._owner
        if (held := min(context.reusable(0, wanted), len(prefix))) == len(prefix):
            return held

        def worth(tokens: Tokens) -> int:
            shared = common_length(tokens, prefix)
            usable = shared == len(tokens) or context.cuts_snapshots
            return shared - len(tokens) // RESTORED_PER_READ if usable else 0

        kept = [tokens for whose, tokens in self._snapshots if whose == owner]
        stored = self.files.prefixes(owner) if self.files else []
        for tokens in sorted([*kept, *stored], key=worth, reverse=True):
            if worth(tokens) <= held:
                break
            snapshot = self._snapshots.get((owner, tokens))
            if snapshot := snapshot or (self.files.load(owner, tokens) if self.files else None):
                context.restore(0, snapshot)
                return context.reusable(0, prefix)
        return held

    def _keep(self, new: Snapshot) -> None:
        """It takes the place of those that it continues."""
        owner, kept = self._owner, self._snapshots
        for key in [k for k in kept if k == (owner, new.tokens[: len(k[1])])]:
            del kept[key]
        kept[owner, new.tokens] = new
        while len(kept) > KEPT and (
            len(kept) > MOST_KEPT or sum(len(one.state) for one in kept.values()) > MOST_BYTES
        ):
            del kept[next(iter(kept))]

    def _store(self, snapshot: Snapshot, reused: int) -> None:
        """Writes an owner's first long prefix at once, and others when they are used again.

        So a system prompt that differs in each request does not wear the disk.
        """
        files, owner, prefix = self.files, self._owner, snapshot.tokens
        if not files or len(prefix) < WORTH_A_FILE or files.touch(owner, prefix):
            return
        stored = [common_length(one, prefix) for one in files.prefixes(owner)]
        if stored:
            recent = sum(time.monotonic() - at < WRITES_SECONDS for at in self._writes)
            if recent == MOST_WRITES or reused < min(len(prefix), max(stored) + WORTH_A_FILE):
                return
            self._writes.append(time.monotonic())
        files.save(owner, snapshot)

    def _loaded(self, adapter: Adapter) -> llama.llama_adapter_lora_p:
        path = adapter[0]
        loaded = self._adapters.pop(adapter, None)
        if not (loaded := loaded or llama.llama_adapter_lora_init(self._model, bytes(Path(path)))):
            raise HabitError(f"cannot load {path}: it is truncated, or made for another model")
        self._adapters[adapter] = cast(llama.llama_adapter_lora_p, loaded)
        return self._adapters[adapter]


def _version(path: str) -> Adapter:
    try:
        stat = Path(path).stat()
    except OSError as error:
        raise HabitError(f"cannot load {path}: {error.strerror}") from None
    return path, stat.st_ino, stat.st_size, stat.st_ctime_ns
