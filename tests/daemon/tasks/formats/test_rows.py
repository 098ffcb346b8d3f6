import json

import openpyxl
import pytest

from habitd.daemon.tasks.formats import rows
from habitd.daemon.tasks.formats.columns import Columns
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
    for row in [["Tickets"], [], ["Text", "Topic"], *PAIRS, [], [12.0, 3], ["no answer"]]:
        sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    found = rows.read(tmp_path / "a.xlsx", columns=Columns("text", "topic"))
    assert (pairs(found), found.bad) == ([*PAIRS, ("12", "3")], {8: "the column topic is empty"})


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
