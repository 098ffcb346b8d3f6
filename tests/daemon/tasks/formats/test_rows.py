import json
import os
import threading
import tracemalloc
from datetime import date

import openpyxl
import pytest

from habitd.daemon.tasks.formats import rows
from habitd.daemon.tasks.formats.columns import Columns
from habitd.daemon.tasks.formats.found import LONGEST
from habitd.store.errors import HabitError

PAIRS = [("Où est, le colis?", "delivery"), ('two\nlines; "quoted"', "007")]
CLEAN = 'input,expected\n"Où est, le colis?",delivery\n"two\nlines; ""quoted""",007\n'
PLAIN = [{"Input": text, "EXPECTED": answer, "other": 1} for text, answer in PAIRS]


def chat(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def read(tmp_path, name, content, encoding="utf-8", **columns):
    (path := tmp_path / name).write_bytes(content.encode(encoding))
    return rows.read(path, columns=Columns(**columns))


def pairs(found):
    return [(one.row["input"], one.row["expected"]) for one in found.good]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CLEAN),
        ("a.csv", CLEAN.replace("expected", 'expected,"Made\nat",by')),
        ("a.jsonl", lines({"items": [1]} | row for row in PLAIN)),
        ("a.csv", CLEAN.replace("delivery", "delivery\0\0")),
        ("a.csv", CLEAN.replace("\n", "\r\n")),
        (
            "a.csv",
            'Tickets, "March\n\n' + CLEAN.replace("input,expected", " INPUT ,Expected") + ",\n\n",
        ),
        (
            "a.csv",
            "sep=;\nn;expected;input\n1;delivery;Où est, le colis?\n;;\n"
            '2;007;"two\nlines; ""quoted"""',
        ),
        ("a.txt", CLEAN.replace('",', '"\t').replace("t,e", "t\te")),
        ("a.jsonl", lines(PLAIN)),
        ("a.json", json.dumps(PLAIN, indent=2, ensure_ascii=False)),
        ("a.json", json.dumps({"data": PLAIN})),
        (
            "a.jsonl",
            lines(
                [{"messages": [{"role": "system", "content": "x"}, *chat(*PAIRS[0], *PAIRS[1])]}]
            ),
        ),
        ("a.json", json.dumps([{"instruction": i, "input": "", "output": o} for i, o in PAIRS])),
        (
            "a.jsonl",
            lines(
                {"conversations": [{"from": "human", "value": i}, {"from": "gpt", "value": o}]}
                for i, o in PAIRS
            ),
        ),
    ],
)
def test_however_it_was_saved_it_reads_the_same(tmp_path, name, content, encoding):
    found = read(tmp_path, name, content, encoding)
    assert (pairs(found), found.bad) == (PAIRS, {})


def test_a_workbook_with_a_cover_a_title_and_numbers(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["About this file"])
    sheet = book.create_sheet()
    for row in [
        ["Tickets"],
        [],
        ["Text", "Topic"],
        *PAIRS,
        [],
        [12.0, date(2024, 1, 2)],
        ["no answer"],
    ]:
        sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    found = rows.read(tmp_path / "a.xlsx", columns=Columns("text", "topic"))
    assert (pairs(found), found.bad) == (
        [*PAIRS, ("12", "2024-01-02")],
        {8: "the column topic is empty"},
    )


def test_a_bad_row_is_named_by_its_line_and_takes_no_other_with_it(tmp_path):
    found = read(tmp_path, "a.csv", CLEAN + 'a,b,c\n"open,d\ne,f\n')
    assert pairs(found) == [*PAIRS, ("e", "f")]
    assert {line: fault[:12] for line, fault in found.bad.items()} == {
        5: "it has 3 cel",
        6: "a quote is l",
    }


def test_calls_come_from_chats_and_from_cells(tmp_path):
    call = {"name": "on", "arguments": {"room": "hall"}}
    made = {
        "role": "assistant",
        "tool_calls": [{"id": "1", "function": call | {"arguments": '{"room": "hall"}'}}],
    }
    rest = [
        {"role": "tool", "tool_call_id": "1", "content": "ok"},
        {"role": "assistant", "content": "Done"},
    ]
    assert pairs(read(tmp_path, "a.jsonl", lines([{"messages": [*chat("go"), made, *rest]}]))) == [
        ("go", call)
    ]
    found = read(
        tmp_path, "a.tsv", f"input\texpected\ngo\t{json.dumps(call)}\nstop\t{{\n"
    ).for_output("tool_call")
    assert (pairs(found), [*found.bad]) == ([("go", call)], [3])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        (
            "a.csv",
            "Title\ntext;label\na;b\n",
            'only "text", "label": name the right one with --input',
        ),
        ("a.csv", "input,expected,Expected\n", "two columns"),
        ("a.csv", "input,expected\n", "has no rows"),
        ("a.json", '[{"input": "a", "expected": "b"},', "cut off"),
        ("a.xlsx", "PK\3\4 and no more", "no xlsx workbook"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, name, content, cause):
    with pytest.raises(HabitError, match=cause):
        read(tmp_path, name, content)


def test_stray_quotes_merge_no_rows_and_an_error_is_no_answer(tmp_path):
    found = read(tmp_path, "a.tsv", 'input\texpected\n"a\tb\nc\t#N/A\n55"\tf\n')
    assert (pairs(found), [*found.bad]) == ([('"a', "b"), ('55"', "f")], [3])


def said(found):
    return " ".join(found.notices)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Где моя посылка", "cp1251"),
        ("Gdzie jest moja przesyłka? Proszę o zwrot pieniędzy", "cp1250"),
        ("¿Dónde está mi pedido? Llegará mañana", "cp1252"),
        ("Die Größe passt nicht für mich", "cp1252"),
        ("Πού είναι το δέμα μου", "cp1253"),
        ("私の荷物はどこですか", "shift_jis"),
        ("我的包裹在哪里", "gbk"),
        ("Где моя посылка", "utf-16-le"),
        ("我的包裹在哪里", "utf-16"),
        ("é", "utf-8"),
        ("<meta charset=koi8-r> é +AGE- ~{", "utf-8"),
    ],
)
@pytest.mark.parametrize("before", [0, 3000])
def test_the_encoding_is_detected_and_named(tmp_path, text, encoding, before):
    plain = "".join(f"parcel {n},delivery\n" for n in range(before))
    found = read(tmp_path, "a.csv", f"input,expected\n{plain}{text},delivery\n", encoding)
    assert pairs(found)[before:] == [(text, "delivery")]
    assert "Read the text as" in said(found)


def test_a_named_encoding_overrules_and_a_damaged_row_costs_only_itself(tmp_path):
    (path := tmp_path / "a.csv").write_bytes(b"input,expected\n\xa3,a\n\xc3\xa9,b\n")
    assert pairs(rows.read(path, encoding="cp1250")) == [("Ł", "a"), ("Ă©", "b")]
    found = rows.read(path, encoding="utf-8")
    assert pairs(found) == [("é", "b")]
    assert "--encoding" in found.bad[2]
    for name in ("klingon", "hex", "a\0"):
        with pytest.raises(HabitError, match="unknown encoding"):
            rows.read(path, encoding=name)


@pytest.mark.parametrize(
    ("field", "wrong", "right"),
    [
        ("kto_tag", False, True),
        ("reward", 0, 1),
        ("Reward", 0.2, 0.8),
        ("label", False, 0),
        ("weight", 0, 0.3),
        ("isCorrect", "no", "yes"),
        ("rating", -1, 4),
        ("feedback", "thumbs_down", "no complaints"),
        ("is_wrong", 1, 0),
        ("rejected", True, "yes"),
    ],
)
def test_a_negated_row_is_skipped_and_counted(tmp_path, field, wrong, right):
    marked = [("a", wrong), ("b", right)]
    files = {
        "a.csv": f"input,expected,{field}\na,x,{wrong}\nb,x,{right}\n",
        "plain.jsonl": lines({"input": i, "expected": "x", field: v} for i, v in marked),
        "alpaca.jsonl": lines({"instruction": i, "output": "x", field: v} for i, v in marked),
        "trl.jsonl": lines({"prompt": i, "completion": "x", field: v} for i, v in marked),
        "chat.jsonl": lines({"messages": chat(i, "x"), "metadata": {field: v}} for i, v in marked),
        "turn.jsonl": lines(
            {
                "conversations": [
                    {"from": "human", "value": i},
                    {"from": "gpt", "value": "x", field: v},
                ]
            }
            for i, v in marked
        ),
    }
    for name, content in files.items():
        found = read(tmp_path, name, content)
        assert (pairs(found), found.skipped, found.bad) == ([("b", "x")], 1, {}), name
        assert "not for training: 1." in said(found)


def test_the_column_of_the_answers_negates_nothing(tmp_path):
    content = lines({"text": n, "label": label} for n, label in enumerate([0, 1, False]))
    found = read(tmp_path, "a.jsonl", content, input="text", expected="label")
    assert pairs(found.for_output("label")) == [("0", "0"), ("1", "1"), ("2", "false")]
    assert pairs(found.for_output("json")) == [("0", 0), ("1", 1), ("2", False)]


def calling(*names, **more):
    calls = [{"function": {"name": name, "arguments": "{}"}} for name in names]
    return {"role": "assistant", "tool_calls": calls, **more}


RESULT = {"role": "tool", "content": [{"name": "on", "response": "no such lamp"}]}
DONE = {"role": "assistant", "content": "Done"}


@pytest.mark.parametrize(
    ("replies", "learnt"),
    [
        ([calling("of", train_on_turn=False), RESULT, calling("on"), RESULT, DONE], ["on"]),
        ([DONE, calling("on")], ["on"]),
        ([{"role": "assistant", "function_call": {"name": "on"}}, {"role": "function"}], ["on"]),
        ([calling("on", weight=0), RESULT, DONE], []),
        ([calling("on", "dim")], ["on", "dim"]),
        ([calling("on"), RESULT, calling("dim")], []),
        ([{"from": "function_call", "value": '[{"name": "on"}, {"name": "dim"}]'}], ["on", "dim"]),
        ([DONE, DONE], []),
    ],
)
def test_a_turn_teaches_its_whole_right_answer_or_nothing(tmp_path, replies, learnt):
    found = read(tmp_path, "a.jsonl", lines([{"messages": [*chat("go"), *replies]}]))
    calls = [{"name": name, "arguments": {}} for name in learnt]
    assert pairs(found) == ([("go", calls if calls[1:] else calls[0])] if calls else [])
    assert (found.skipped, found.bad) == (not learnt, {})


def test_a_turn_that_leans_on_its_conversation_is_skipped(tmp_path):
    said = chat("Turn on the desk fan", "The desk fan is on.")
    said += chat("Now turn it off again", "The desk fan is off.")
    said += chat("Opening hours?", "Nine to five.")
    found = read(tmp_path, "a.jsonl", lines([{"messages": said}]))
    assert [text for text, _ in pairs(found)] == ["Turn on the desk fan", "Opening hours?"]
    assert found.skipped == 1
    notice = "Rows skipped because the message leans on the conversation before it: 1."
    assert notice in found.notices


def test_what_a_conversation_loses_is_counted(tmp_path):
    messages = [{"role": "system", "content": "x"}, DONE, *chat("a", "", "b"), calling("on")]
    messages += [RESULT, DONE, *chat("c", "d", "e")]
    found = read(tmp_path, "a.jsonl", lines([{"messages": messages, "tools": []}]))
    assert [text for text, _ in pairs(found)] == ["b", "c"]
    assert found.notices[1:] == [
        'Columns left out: "tools".',
        "System messages left out: 1.",
        "Tool results left out: 1.",
        "Users' messages left out for want of an answer: 2.",
        "Texts and calls of the assistant left out: 2.",
        "Turns taken without the conversation before them: 2.",
    ]


@pytest.mark.parametrize(
    ("asked", "answer"),
    [
        (
            {"conversations": [{"from": "human", "value": "hat"}]},
            lambda a: {"from": "gpt", "value": a},
        ),
        ({"messages": chat("hat")}, lambda a: chat("hat", a)[1]),
        ({"prompt": chat("hat")}, lambda a: chat("hat", a)[1:]),
        ({"prompt": "hat"}, lambda a: chat("hat", a)),
        ({"prompt": "hat"}, str),
        ({"instruction": "hat", "input": ""}, str),
    ],
)
def test_of_a_preference_pair_the_chosen_answer_is_learnt(tmp_path, asked, answer):
    record = asked | {"chosen": answer("returns"), "rejected": answer("billing")}
    assert pairs(read(tmp_path, "a.jsonl", lines([record]))) == [("hat", "returns")]


def test_both_lines_of_a_conflict_are_named(tmp_path):
    found = read(tmp_path, "a.csv", "input,expected\na b,x\nc,y\na  b,z\nc,y\n")
    [conflict] = [notice for notice in found.notices if "line" in notice]
    assert '"x" on line 2, and "z" on line 4' in conflict


@pytest.mark.parametrize(
    "content",
    [
        "Subject,body,expected\nHat,Too big,x\n",
        '{"Subject": "Hat", "body": "Too big", "expected": "x"}',
    ],
)
def test_columns_are_joined_and_their_use_is_said(tmp_path, content):
    both = read(tmp_path, "a", content, input=["subject", "body"])
    assert both.good[0].row == {"input": "Hat\n\nToo big", "expected": "x", "subject": None}
    assert 'Took "Subject", "body" as the input' in said(both)
    assert 'Took "Subject" as the subject' in said(read(tmp_path, "a", content, input="body"))
    none = read(tmp_path, "a", content, input="body", subject="")
    assert none.good[0].row["subject"] is None
    assert 'Columns left out: "Subject"' in said(none)


@pytest.mark.parametrize(
    ("content", "inputs"),
    [
        ('Title,n,body,expected\r\nHat,7,"Too\r\nbig",x\r\n', ["title", "N", "body"]),
        ('body;n;title;cc;expected\n"Too\nbig";7;Hat;;x', ["cc", "body", "n", "title"]),
        ('{"title": "Hat", "n": 7, "body": "Too\\nbig", "expected": "x"}', ["n", "title", "body"]),
        ('{"input": {"Title": "Hat", "n": 7, "body": "Too\\nbig"}, "expected": "x"}', None),
    ],
)
def test_fields_give_the_same_input_from_any_file(tmp_path, content, inputs):
    [found] = read(tmp_path, "a", content, input=inputs, fields=bool(inputs)).good
    assert found.row["input"] == "body: Too\n  big\nn: 7\ntitle: Hat"


def test_an_object_is_not_joined_with_another_column(tmp_path):
    content = '{"a": {"b": "c"}, "d": "e", "expected": "x"}'
    assert "--fields" in read(tmp_path, "a", content, input=["a", "d"]).bad[1]
    [found] = read(tmp_path, "a", content, input=["a", "d"], fields=True).good
    assert found.row["input"] == 'a: {"b": "c"}\nd: e'


def traced(read):
    """What was read, and the most bytes that were allocated meanwhile."""
    tracemalloc.start()
    try:
        return read(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


ROW = '{"input": "a", "expected": "b"}'


@pytest.mark.parametrize(
    ("name", "start", "filling", "end"),
    [
        ("a.csv", "input,expected\n", "word ", '55",x\na,b\n'),
        ("a.csv", 'input,expected\n"', 'no row,""x""' + " " * 999 + "\n", '",x\na,b\n'),
        ("a.jsonl", '{"input": "', "word ", f'"}}\n{ROW}'),
        ("a.json", '{"data": [{"input": ["', '\\"]}' + " " * 999, f'"]}}, {ROW}]}}'),
    ],
    ids=["line", "lines", "record", "array"],
)
def test_a_huge_row_is_rejected_without_being_held(tmp_path, name, start, filling, end):
    size = 12 * LONGEST
    (path := tmp_path / name).write_text(start + filling * (size // len(filling)) + end)
    found, peak = traced(lambda: rows.read(path))
    path.unlink()
    assert pairs(found) == [("a", "b")]
    assert ["longer than the limit" in one.fault for one in found.rejected] == [True]
    assert peak < size * 0.75


def test_far_cells_and_empty_rows_of_a_workbook_cost_no_memory(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["input", "expected"])
    book.active.append(["a", "b"])
    for row in range(1, 500):
        book.active.cell(row, 16384).number_format = "0.0"
    for row in range(500, 20_000):
        book.active.row_dimensions[row].height = 20
    book.save(path := tmp_path / "a.xlsx")
    found, peak = traced(lambda: rows.read(path))
    assert pairs(found) == [("a", "b")]
    assert peak < 5_000_000


def test_a_pipe_is_read_too(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=(CLEAN, "utf-8")).start()
    assert pairs(rows.read(pipe)) == PAIRS


def test_one_damaged_byte_garbles_no_other_row(tmp_path):
    (path := tmp_path / "a.csv").write_bytes(
        "input,expected\nDéjà payé,a\n".encode() + b"caf\xc3,b"
    )
    found = rows.read(path)
    assert (pairs(found), [*found.bad]) == ([("Déjà payé", "a")], [3])
