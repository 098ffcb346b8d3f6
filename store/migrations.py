"""How a log of an earlier release is brought up to date. Both lists are append-only.

A change to a table, an index or an event's fields needs a new migration, even an empty one: the
views hold events, and are replayed only when the format changes.
"""

import re
import unicodedata
from collections.abc import Callable
from importlib.resources import files
from typing import Any

MIGRATIONS = (
    files("habitd.store").joinpath("schema.sql").read_text(),
    """
    DROP INDEX tasks_open;
    CREATE INDEX tasks_waiting ON tasks (agent, seq) WHERE state = 'waiting';
    CREATE INDEX tasks_unsent ON tasks (seq) WHERE state = 'unsent';
    """,
    """
    ALTER TABLE tasks ADD COLUMN imported TEXT;  -- the answer that the task arrived with
    ALTER TABLE tasks ADD COLUMN withdrawn INTEGER NOT NULL DEFAULT 0;  -- any feedback, ever
    DROP INDEX tasks_regraded;
    CREATE INDEX tasks_regraded ON tasks (agent, changed_seq)
        WHERE graded_seq IS NOT NULL OR withdrawn;
    """,
    """
    CREATE TABLE renames (
        seq     INTEGER PRIMARY KEY,
        agent   TEXT NOT NULL,
        what    TEXT NOT NULL,
        old     TEXT NOT NULL,
        new     TEXT NOT NULL,
        retrain INTEGER NOT NULL
    );
    CREATE INDEX events_renaming ON events (seq) WHERE kind = 'rename';
    """,
    """
    ALTER TABLE tasks ADD COLUMN upstream TEXT;  -- its answer, which makes the task graded
    ALTER TABLE tasks ADD COLUMN upstream_seq INTEGER;
    CREATE INDEX tasks_verified ON tasks (agent, graded_seq)
        WHERE coalesce(reward_seq, expected_seq) IS NOT NULL;
    CREATE TABLE traffic (
        seq           INTEGER PRIMARY KEY,
        agent         TEXT NOT NULL,
        at            REAL NOT NULL,
        upstream      TEXT NOT NULL,
        way           TEXT NOT NULL,
        prompt        TEXT NOT NULL,
        prompt_tokens INTEGER NOT NULL,
        output_tokens INTEGER NOT NULL,
        seconds       REAL NOT NULL,
        cost          REAL NOT NULL
    );
    CREATE INDEX traffic_by_agent ON traffic (agent, seq);
    CREATE TABLE comparisons (
        seq    INTEGER PRIMARY KEY,
        agent  TEXT NOT NULL,
        setup  TEXT NOT NULL,
        score  REAL NOT NULL,
        loss   REAL NOT NULL,
        weight REAL NOT NULL,
        audit  INTEGER NOT NULL
    );
    CREATE INDEX comparisons_by_setup ON comparisons (agent, setup, seq);
    """,
    "",  # notes have rules
    "",  # verdicts have open tests
)
"""SQL scripts. The Nth leads to format N, which is kept in `PRAGMA user_version`."""

FORMAT = len(MIGRATIONS)


def _add_stance(event: dict[str, Any]) -> None:
    """Version 1's rule for an owner's note. Frozen, so it shares no code with wording.py."""
    if event["kind"] != "note" or event["author"] != "owner":
        return
    denials = {"not", "never", "no", "nicht", "nie", "kein", "keine", "pas", "jamais", "nunca"}
    fillers = {"do", "does", "always", "longer", "anymore", "now", "immer", "ne", "toujours"}
    pointing = {"this", "that", "it", "these", "those", "here", "should", "das", "dies", "es", "ce"}
    liking = {"like", "likes", "love", "loves", "enjoy", "enjoys"}
    loathing = {"hate", "hates", "dislike", "dislikes", "detest", "detests"}
    unspaced = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"

    plain = " ".join(unicodedata.normalize("NFKC", event["text"]).casefold().split())
    said = re.sub(r"n['\u2019]t\b", " not", plain.rstrip(".!。")).split()
    kept = (word for word in said if word not in denials | fillers)
    topic = " ".join("like" if word in liking | loathing else word for word in kept)
    folded = unicodedata.normalize("NFKC", topic).casefold()
    spaced = "".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in folded)
    words = re.findall(rf"[{unspaced}]|[^ {unspaced}]+", spaced)
    event["stance"] = {
        "topic": topic,
        "affirms": sum(word in denials | loathing for word in said) % 2 == 0,
        "points_at_task": len(words) < 2 or not pointing.isdisjoint(words),
    }


def _unchanged(event: dict[str, Any]) -> None:
    """For a version that only adds optional fields."""


UPGRADES: tuple[Callable[[dict[str, Any]], None], ...] = (
    _add_stance,
    _unchanged,
    _unchanged,
    _unchanged,
    _unchanged,
)
"""The Nth changes a decoded payload from version N to N + 1. Stored payloads never change."""
