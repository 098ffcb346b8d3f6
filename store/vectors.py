"""The LanceDB projection: a vector for each interaction, live trajectory and note.

The tables can be rebuilt from the log, and hold no text: a row names its task by seq.
"""

import shutil
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from habitd.store.chain import Head
from habitd.store.experience import Memory, Task
from habitd.store.folder import sync
from habitd.store.wording import term_hashes

Vector: TypeAlias = NDArray[np.float32]

REVISION = 3  # of what the rows hold; tables of another are made anew
COMPACT_AT = 50  # versions; each write leaves one or two
FRAGMENT_ROWS = 8192  # a full one is never rewritten, which bounds a compaction's time and memory
CACHE_BYTES = 2**21  # by default, LanceDB keeps a gigabyte of metadata of versions that are gone
KEEP_VERSIONS = timedelta(0)  # safe, as this process is the only reader and never overlaps calls


@dataclass(frozen=True)
class Row:
    task: Task
    vector: Vector
    memory: Memory | None  # if this task is the source of a live memory


@dataclass(frozen=True)
class Block:
    """Memories as columns, with no text."""

    seqs: NDArray[np.int64]
    draws: NDArray[np.float64]
    answers: NDArray[np.int64]  # fingerprints
    vectors: NDArray[np.float32]
    terms: NDArray[np.uint32]  # hashes of keywords, one memory's after another's
    holders: NDArray[np.int64]  # for each term, the index of its memory in the block

    @classmethod
    def of(cls, memory: Memory, vector: Vector) -> "Block":
        seqs, draws, answers, vectors = (
            np.array([x]) for x in (memory.seq, memory.draw, memory.fingerprint, vector)
        )
        terms = term_hashes(memory.input)
        return cls(seqs, draws, answers, vectors, terms, np.zeros(len(terms), np.int64))


class Vectors:
    """The LanceDB tables. Calls block, and only one thread may call at a time."""

    def __init__(self, path: Path, embedder: str, width: int) -> None:
        """Opens the tables; empties them first if another embedder filled them."""
        import lancedb  # imported late: it takes seconds, and most commands do not need it
        import pyarrow as pa

        self._stamp, self._made_by = path / "embedder", f"{embedder} {REVISION}"
        if not self._stamp.exists() or self._stamp.read_text() != self._made_by:
            discard(path)
            path.mkdir()
        common = [
            ("seq", pa.int64()),
            ("agent", pa.string()),
            ("vector", pa.list_(pa.float32(), width)),
        ]
        outcome = [
            ("answered", pa.bool_()),
            ("reward", pa.float64()),
            ("head_seq", pa.int64()),
            ("head_hash", pa.string()),
        ]
        recall = [("draw", pa.float64()), ("answer", pa.int64()), ("terms", pa.list_(pa.uint32()))]
        caches = lancedb.Session(CACHE_BYTES, CACHE_BYTES)
        db = lancedb.connect(path, session=caches)
        tables = {"interactions": common + outcome, "memories": common + recall, "notes": common}
        self._interactions, self._memories, self._notes = (
            db.create_table(name, schema=pa.schema(fields), exist_ok=True)
            for name, fields in tables.items()
        )
        self._stamp.write_text(self._made_by)
        self._shape = embedder, width
        self.head = self._last_head()  # the last event that the tables reflect
        self.last_note = _highest(self._notes, "seq")
        self._last_task = max(_highest(one, "seq") for one in (self._interactions, self._memories))

    def write(self, rows: Sequence[Row], head: Head) -> None:
        """Projects every change up to `head`. Repeating a write changes nothing."""
        # Deleting and adding takes a third of the time of merge_insert, and half of its memory.
        if known := [row.task.seq for row in rows if row.task.seq <= self._last_task]:
            for table in (self._interactions, self._memories):
                table.delete(f"seq IN ({', '.join(map(str, known))})")
        self._last_task = max(self._last_task, *(row.task.seq for row in rows))
        _add(self._memories, [_common(row) | _recall(row.memory) for row in rows if row.memory])
        # Last, because the head is read back from this table.
        _add(
            self._interactions,
            [
                _common(row)
                | {
                    "answered": row.task.episode is not None,
                    "reward": row.task.reward,
                    "head_seq": head.seq,
                    "head_hash": head.hash,
                }
                for row in rows
            ],
        )
        self.head = head
        _compact(self._interactions, self._memories)

    def write_notes(self, notes: Sequence[tuple[int, str, Vector]]) -> None:
        """Adds new notes, each as seq, agent and vector."""
        _add(self._notes, [{"seq": n, "agent": agent, "vector": v} for n, agent, v in notes])
        self.last_note = notes[-1][0]
        _compact(self._notes)

    def unstamp(self) -> None:
        """Until `stamp`, the tables are emptied if they are opened again, as after a crash."""
        self._stamp.unlink()
        sync(self._stamp.parent)

    def stamp(self) -> None:
        sync(*self._stamp.parent.rglob("*"))
        self._stamp.write_text(self._made_by)

    def rename(self, old: str, new: str) -> None:
        """Gives an agent's rows to another. Names of agents hold no quotes."""
        for table in (self._interactions, self._memories, self._notes):
            table.update(where=f"agent = '{old}'", values={"agent": new})

    def memories(self, agent: str) -> list[Block]:
        return [
            Block(
                batch["seq"].to_numpy(),
                batch["draw"].to_numpy(),
                batch["answer"].to_numpy(),
                _vectors(batch),
                batch["terms"].flatten().to_numpy(),
                batch["terms"].value_parent_indices().to_numpy(),
            )
            for batch in _batches(self._memories, agent)
        ]

    def notes(self, agent: str) -> dict[int, Vector]:
        return {
            seq: vector
            for batch in _batches(self._notes, agent)
            for seq, vector in zip(batch["seq"].to_pylist(), _vectors(batch), strict=True)
        }

    def copy_without(self, seqs: Collection[int], target: Path) -> None:
        """Copies all other rows to `target`. Erasure needs this, as deleted rows stay on disk."""
        discard(target)
        copy = Vectors(target, *self._shape)
        for name in ("_interactions", "_memories", "_notes"):
            rows = getattr(self, name).to_arrow()
            if len(rows := rows.filter(~np.isin(rows["seq"].to_numpy(), [*seqs]))):
                getattr(copy, name).add(rows)

    def interactions(self) -> int:
        return int(self._interactions.count_rows())

    def _last_head(self) -> Head:
        if not (seq := _highest(self._interactions, "head_seq")):
            return Head()
        last = self._interactions.search().where(f"head_seq = {seq}").select(["head_hash"])
        return Head(seq, last.limit(1).to_list()[0]["head_hash"])


def discard(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)


def _common(row: Row) -> dict[str, object]:
    return {"seq": row.task.seq, "agent": row.task.agent, "vector": row.vector}


def _recall(memory: Memory) -> dict[str, object]:
    return {"draw": memory.draw, "answer": memory.fingerprint, "terms": term_hashes(memory.input)}


def _batches(table: Any, agent: str) -> list[Any]:
    from lancedb.expr import col, lit

    query = table.search().where(col("agent") == lit(agent)).limit(None)
    return [batch for batch in query.to_batches() if len(batch)]


def _vectors(batch: Any) -> NDArray[np.float32]:
    return np.asarray(batch["vector"].flatten().to_numpy().reshape(len(batch), -1))


def _highest(table: Any, column: str) -> int:
    values = table.search().select([column]).limit(None).to_arrow()
    return int(values[column].to_numpy().max(initial=0))


def _compact(*tables: Any) -> None:
    """Compacts all the tables once the first, the most often written, has enough versions."""
    if len(tables[0].list_versions()) >= COMPACT_AT:
        warnings.filterwarnings("ignore", r"optimize\(cleanup_older_than=0\)")  # see KEEP_VERSIONS
        for table in tables:
            options = {"target_rows_per_fragment": FRAGMENT_ROWS}
            table.optimize(cleanup_older_than=KEEP_VERSIONS, compaction_options=options)


def _add(table: Any, rows: list[dict[str, object]]) -> None:
    import pyarrow as pa

    if rows:
        table.add(pa.Table.from_pylist(rows, schema=table.schema))
