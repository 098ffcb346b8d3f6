"""Any table or chat file either imports as written, or names the cause."""

import csv
import io
import json

import openpyxl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from habitd.daemon.tasks.formats import json_values, rows
from habitd.daemon.tasks.formats.tables import guarded

seeded = settings(
    max_examples=100,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[*HealthCheck],
)

LETTERS = st.characters(exclude_categories=["Cs", "Cc", "Cn"])
MARKS = st.sampled_from([*",;\t|\n\"'\\{}[]= ", "\u2028"])
TEXT = st.text(LETTERS | MARKS, max_size=8).map(str.strip)
TABLE = st.lists(st.tuples(TEXT, TEXT, st.sampled_from([0, 1, 1])), min_size=1, max_size=6)
HEADER = ("input", "expected", "reward")


def as_text(mark):
    def write(table):
        csv.writer(text := io.StringIO(), delimiter=mark, quoting=csv.QUOTE_ALL).writerows(
            [HEADER, *((guarded(i), guarded(e), reward) for i, e, reward in table)]
        )
        return text.getvalue()

    return write


def as_workbook(table):
    book = openpyxl.Workbook()
    for row in [HEADER, *table]:
        book.active.append(row)
    for cell in (*book.active["A"], *book.active["B"]):
        cell.data_type = "s"
    book.save(file := io.BytesIO())
    return file.getvalue()


def as_records(table):
    return [dict(zip(HEADER, (i, e or None, r), strict=True)) for i, e, r in table]


def as_lines(records):
    return "\r\n".join(json.dumps(record, ensure_ascii=False) for record in records)


WRITERS = {
    "comma.csv": as_text(","),
    "semicolon.csv": as_text(";"),
    "a.tsv": as_text("\t"),
    "a.xlsx": as_workbook,
    "a.jsonl": lambda table: as_lines(as_records(table)),
    "a.json": lambda table: json.dumps(as_records(table)),
}


@pytest.mark.parametrize("name", WRITERS)
@seeded
@given(table=TABLE, encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_each_row_of_a_table_is_taken_as_written_or_accounted_for(
    tmp_path, monkeypatch, name, table, encoding
):
    monkeypatch.setattr(json_values, "AHEAD", 5)  # so that values span several reads
    content = WRITERS[name](table)
    (path := tmp_path / name).write_bytes(content if "xlsx" in name else content.encode(encoding))
    found = rows.read(path)
    taken = [(one.row["input"], one.row["expected"]) for one in found.good]
    sound = [(i, e) for i, e, reward in table if i and e and reward]
    assert [pair for pair in taken if pair[1] is not None] == sound
    assert len(taken) + len(found.rejected) + found.skipped == len(table)
    assert found.skipped == sum(not reward for *_, reward in table)
    assert all(one.fault for one in found.rejected)


CALL = st.fixed_dictionaries(
    {"name": st.sampled_from(["on", "off"]), "arguments": st.dictionaries(TEXT, TEXT, max_size=2)}
)
WORDS = TEXT.filter(bool)
ANSWER = WORDS | st.lists(CALL, min_size=1, max_size=2)
TURN = st.tuples(WORDS, st.booleans(), st.none() | ANSWER)


def message(sharegpt, role, said, **flags):
    if sharegpt:
        speaker = {"user": "human", "assistant": "gpt", "tool": "observation"}[role]
        is_call = isinstance(said, list)
        value = json.dumps(said) if is_call else said
        return {"from": "function_call" if is_call else speaker, "value": value, **flags}
    if isinstance(said, list):
        return {"role": role, "tool_calls": [{"function": call} for call in said], **flags}
    return {"role": role, "content": said, **flags}


@seeded
@given(
    chats=st.lists(st.lists(TURN, min_size=1, max_size=3), min_size=1, max_size=3),
    sharegpt=st.booleans(),
)
def test_each_turn_of_a_chat_is_taken_whole_or_accounted_for(tmp_path, chats, sharegpt):
    records, whole = [], []
    for turns in chats:
        messages = []
        for asked, fails_first, answer in turns:
            messages.append(message(sharegpt, "user", asked))
            if fails_first and answer:
                wrong = "wrong" if isinstance(answer, str) else [{"name": "wrong"}]
                messages.append(message(sharegpt, "assistant", wrong, train_on_turn=False))
            messages.append(message(sharegpt, "assistant", answer or ""))
            if isinstance(answer, list):
                messages += [
                    message(sharegpt, "tool", "ok"),
                    message(sharegpt, "assistant", "Done"),
                ]
                whole.append((asked, answer if answer[1:] else answer[0]))
            elif answer:
                whole.append((asked, answer))
        records.append({"conversations" if sharegpt else "messages": messages})
    (path := tmp_path / "a.jsonl").write_text(as_lines(records), encoding="utf-8")
    found = rows.read(path)
    left = iter(whole)  # so the rows must come in this order
    assert all((one.row["input"], one.row["expected"]) in left for one in found.good)
    leaning = len(whole) - len(found.good)
    assert not leaning or any(one.endswith(f"before it: {leaning}.") for one in found.notices)
    assert found.skipped == leaning
    unanswered = [n for n, turns in enumerate(chats, 1) if not any(turn[2] for turn in turns)]
    assert sorted(found.bad) == unanswered
