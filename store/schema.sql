-- Migration 1. Released, so never edited: later changes go in migrations.py.

-- The chain covers a salted hash of each payload, not the payload, so that a payload can be
-- erased while the chain still verifies.
CREATE TABLE IF NOT EXISTS events (
    seq     INTEGER PRIMARY KEY,
    at      REAL NOT NULL,
    kind    TEXT NOT NULL,
    version INTEGER NOT NULL,
    agent   TEXT NOT NULL,
    digest  TEXT NOT NULL,
    hash    TEXT NOT NULL
);
CREATE TABLE IF NOT EXISTS payloads (
    seq  INTEGER PRIMARY KEY REFERENCES events,
    salt BLOB NOT NULL,
    body TEXT NOT NULL
);

-- INSERT OR REPLACE slips past update and delete triggers, hence the guard on inserts.
CREATE TRIGGER IF NOT EXISTS events_in_order BEFORE INSERT ON events
WHEN NEW.seq != coalesce((SELECT max(seq) FROM events), 0) + 1
BEGIN SELECT raise(ABORT, 'the log is append-only'); END;
CREATE TRIGGER IF NOT EXISTS events_never_change BEFORE UPDATE ON events
BEGIN SELECT raise(ABORT, 'the log is append-only'); END;
CREATE TRIGGER IF NOT EXISTS events_never_leave BEFORE DELETE ON events
BEGIN SELECT raise(ABORT, 'the log is append-only'); END;
CREATE TRIGGER IF NOT EXISTS payloads_never_change BEFORE UPDATE ON payloads
BEGIN SELECT raise(ABORT, 'the log is append-only'); END;

-- Views: written in the transaction that appends their events, and rebuilt from the log.
CREATE TABLE IF NOT EXISTS tasks (
    seq          INTEGER PRIMARY KEY,
    agent        TEXT NOT NULL,
    id           TEXT NOT NULL,
    input        TEXT NOT NULL,
    key          TEXT NOT NULL,     -- equal for tasks with the same input
    subject      TEXT,
    state        TEXT NOT NULL,     -- waiting, unsent or done
    reply        TEXT,
    unattended   INTEGER NOT NULL DEFAULT 0,
    framing      TEXT,
    steps        TEXT NOT NULL DEFAULT '[]',
    invention    TEXT,              -- if the agent set itself this task
    episode      TEXT,
    feedback     TEXT,              -- the latest feedback event
    comment      TEXT,
    reward       REAL,
    reward_seq   INTEGER,
    expected     TEXT,
    expected_seq INTEGER,
    graded_seq   INTEGER,           -- the later of the two
    changed_seq  INTEGER NOT NULL,
    UNIQUE (agent, id)
);
CREATE INDEX IF NOT EXISTS tasks_open ON tasks (state, seq) WHERE state != 'done';
CREATE INDEX IF NOT EXISTS tasks_graded ON tasks (agent, graded_seq) WHERE graded_seq IS NOT NULL;
CREATE INDEX IF NOT EXISTS tasks_regraded ON tasks (agent, changed_seq) WHERE graded_seq IS NOT NULL;
CREATE INDEX IF NOT EXISTS tasks_by_key ON tasks (agent, key) WHERE graded_seq IS NOT NULL;
CREATE INDEX IF NOT EXISTS tasks_invented ON tasks (agent) WHERE invention IS NOT NULL;
CREATE INDEX IF NOT EXISTS tasks_changed ON tasks (changed_seq);

-- The events that a catalogue is folded from.
CREATE TABLE IF NOT EXISTS notes (
    seq   INTEGER PRIMARY KEY,
    agent TEXT NOT NULL,
    event TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS notes_by_agent ON notes (agent, seq);

-- What came of a task when a memory was picked for it, or was not.
CREATE TABLE IF NOT EXISTS samples (
    seq     INTEGER NOT NULL,
    agent   TEXT NOT NULL,
    memory  TEXT NOT NULL,
    task    TEXT NOT NULL,
    draw    REAL NOT NULL,
    adapter TEXT,
    paired  INTEGER NOT NULL,       -- from a replay, which gives two rows
    picked  INTEGER NOT NULL,
    chance  REAL NOT NULL,
    reward  REAL NOT NULL,
    UNIQUE (seq, memory, picked)
);
CREATE INDEX IF NOT EXISTS samples_by_memory ON samples (agent, memory, seq);
CREATE INDEX IF NOT EXISTS samples_by_task ON samples (agent, task);

CREATE TABLE IF NOT EXISTS reviews (
    seq        INTEGER PRIMARY KEY,
    agent      TEXT NOT NULL,
    saw        INTEGER NOT NULL,
    maintained INTEGER NOT NULL
);
CREATE INDEX IF NOT EXISTS reviews_by_agent ON reviews (agent, maintained, seq);

CREATE TABLE IF NOT EXISTS adapters (
    seq     INTEGER PRIMARY KEY,
    agent   TEXT NOT NULL,
    id      TEXT NOT NULL,
    at      REAL NOT NULL,
    state   TEXT NOT NULL,          -- candidate, promoted, refused, rolled back or erased
    sha256  TEXT NOT NULL,
    base    TEXT NOT NULL,
    trained TEXT NOT NULL,
    verdict TEXT,
    retriever TEXT,
    UNIQUE (agent, id)
);
-- Covers the look-up of the serving adapter, which each task makes, so the long rows are not read.
CREATE INDEX IF NOT EXISTS adapters_by_state ON adapters (agent, state, seq, id, sha256, base);
CREATE INDEX IF NOT EXISTS retrievers ON adapters (agent, seq, state, id, retriever)
    WHERE retriever IS NOT NULL;

CREATE TABLE IF NOT EXISTS shipments (
    seq   INTEGER PRIMARY KEY,
    agent TEXT NOT NULL,
    job   TEXT NOT NULL UNIQUE,
    event TEXT NOT NULL
);

CREATE TABLE IF NOT EXISTS calibrations (
    seq        INTEGER PRIMARY KEY,
    agent      TEXT NOT NULL,
    setup      TEXT NOT NULL,
    adapter    TEXT,
    calibrated TEXT NOT NULL
);

CREATE TABLE IF NOT EXISTS sittings (
    seq   INTEGER PRIMARY KEY,
    agent TEXT NOT NULL,
    kind  TEXT NOT NULL,            -- practice or evolution
    at    REAL NOT NULL
);

CREATE TABLE IF NOT EXISTS rounds (
    seq     INTEGER PRIMARY KEY,
    agent   TEXT NOT NULL,
    weights TEXT NOT NULL,
    event   TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS rounds_by_weights ON rounds (agent, weights, seq);

-- The stages of unfinished cycles.
CREATE TABLE IF NOT EXISTS stages (
    seq   INTEGER PRIMARY KEY,
    agent TEXT NOT NULL,
    event TEXT NOT NULL
);

CREATE TABLE IF NOT EXISTS cycles (
    seq   INTEGER PRIMARY KEY,
    agent TEXT NOT NULL,
    at    REAL NOT NULL,
    saw   INTEGER NOT NULL,
    base  TEXT,
    error TEXT
);

CREATE TABLE IF NOT EXISTS erasures (
    seq     INTEGER PRIMARY KEY,
    agent   TEXT NOT NULL,
    retrain INTEGER NOT NULL,
    owed    TEXT                    -- the event, until its purge
);

CREATE TABLE IF NOT EXISTS continuations (
    seq   INTEGER PRIMARY KEY,
    agent TEXT NOT NULL,
    id    TEXT NOT NULL,
    event TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS continuations_by_task ON continuations (agent, id);

-- The latest of each topic.
CREATE TABLE IF NOT EXISTS observations (
    seq   INTEGER PRIMARY KEY,
    agent TEXT NOT NULL,
    topic TEXT NOT NULL,
    text  TEXT NOT NULL,
    UNIQUE (agent, topic) ON CONFLICT REPLACE
);

CREATE TABLE IF NOT EXISTS gauges (
    seq     INTEGER PRIMARY KEY,
    agent   TEXT NOT NULL,
    setup   TEXT NOT NULL,
    adapter TEXT,
    event   TEXT NOT NULL
);
