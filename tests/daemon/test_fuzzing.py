"""Whatever our parsers are given, they return, or refuse it in our own words."""

import json
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from habitd.daemon.agent import advisors, payloads
from habitd.daemon.cli.formats import knowledge, skills
from habitd.daemon.config import secret
from habitd.daemon.config.agent import AgentSpec
from habitd.daemon.config.load import load
from habitd.daemon.config.network import Http, Mqtt, Token
from habitd.daemon.config.schema import Config, Model, ToolboxSpec
from habitd.daemon.models import openai
from habitd.daemon.outputs.actions import ActionSpace
from habitd.daemon.tasks.formats import rows
from habitd.store.errors import HabitError
from habitd.store.events import Answered, Asked

fuzz = settings(
    max_examples=300,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[*HealthCheck],
)

FIELDS = "id input subject reward expected comment name arguments item order format version notes"
NAMES = st.sampled_from([*FIELDS.split(), "text", "choices", "message", "content"])
PIECES = [
    "SELECT ",
    "WITH ",
    " FROM stock",
    "CALL ",
    "'",
    '"',
    "--",
    "/*",
    ";",
    "(",
    "{",
    "[",
    "\0",
]
TEXT = st.lists(st.text(st.characters(), max_size=4) | st.sampled_from(PIECES) | NAMES).map("".join)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES | TEXT, inner, max_size=4),
    max_leaves=8,
)
OBJECTS = st.dictionaries(NAMES, VALUES, max_size=3)


@st.composite
def files(draw, texts):
    """Nearly right: in any encoding, and with a piece cut out or put in."""
    encoding = draw(st.sampled_from(["utf-8"] * 5 + ["utf-8-sig", "utf-16", "cp1252"]))
    raw = draw(texts).encode(encoding, errors="replace")
    if draw(st.booleans()):
        at = draw(st.integers(0, len(raw)))
        raw = raw[:at] + draw(st.binary(max_size=3)) + raw[at + draw(st.integers(0, 3)) :]
    return raw


JSON = files((OBJECTS | VALUES).map(json.dumps) | TEXT)
SECTIONS = {"": Config, "mqtt.": Mqtt, "http.": Http, "model.": Model}
SECTIONS |= {"agents.a.": AgentSpec, "tokens.t.": Token, "toolboxes.t.": ToolboxSpec}
KEYS = [f"{at}{key}" for at, kind in SECTIONS.items() for key in (*kind.model_fields, "other")]
ODD = st.sampled_from(["~nobody-here/x", "mqtt://[", "mqtt://h:x", "[::1]:1", "x" * 5000])
SETTINGS = st.dictionaries(st.sampled_from(KEYS), VALUES | ODD, max_size=2)
TOML = files(SETTINGS.map(lambda t: "\n".join(f"{k} = {json.dumps(v)}" for k, v in t.items())))


@fuzz
@given(JSON)
def test_a_task_that_is_taken_can_be_stored_as_it_came(raw):
    with suppress(HabitError):
        task = payloads.parse(payloads.TaskIn, payloads.task_of(payloads.decode_payload(raw)))
        asked = Asked(agent="a", id=task.id or "1", input=task.input, subject=task.subject)
        assert Asked.model_validate_json(asked.model_dump_json()) == asked


@fuzz
@given(JSON, st.sampled_from([payloads.FeedbackIn, payloads.ExampleIn, payloads.ForgetIn]))
def test_other_payloads(raw, kind):
    with suppress(HabitError):
        parsed = payloads.parse(kind, payloads.json_of(payloads.decode_payload(raw)))
        assert kind.model_validate_json(parsed.model_dump_json()) == parsed


@pytest.mark.parametrize("output", ["text", "label", "json", "tool_call", "sql"])
@fuzz
@given(answer=VALUES | OBJECTS, said=TEXT)
def test_an_answer_that_is_taken_is_taken_again(output, shop, answer, said):
    tools = [{"name": "order", "parameters": {"type": "object", "properties": {"item": {}}}}]
    (listing := shop.with_name("tools.json")).write_text(json.dumps(tools))
    extra = {"sql": {"database": shop}, "tool_call": {"tools": listing}}.get(output, {})
    format = ActionSpace(AgentSpec(output=output, **extra), ()).format
    given = {"input": "x", "expected": answer}
    for take in (
        lambda: format.check(payloads.parse(payloads.ExampleIn, given).expected),
        lambda: format.read(said.encode(errors="replace").decode()),
    ):
        with suppress(HabitError):
            taken = take()
            Answered(agent="a", id="1", output=taken, confidence=1).model_dump_json()
            assert format.check(checked := format.check(taken)) == checked


def read_mentors_reply(path):
    (reply := openai.ReplyCollector()).add(path.read_bytes(), "message")
    return advisors._read(reply.whole(), ())


@pytest.mark.parametrize(
    ("read", "contents", "kind"),
    [
        (rows.read, JSON, rows.Rows),
        (rows.read, files(TEXT.map("input,expected\n{}".format)), rows.Rows),
        (skills.read, files(TEXT.map("---\nname: a\ndescription: {}\n---\n".format)), dict),
        (knowledge.read, JSON, list),
        (load, TOML, Config),
        (lambda path: secret.read_token(path, "key"), files(TEXT), str),
        (read_mentors_reply, JSON, str),
    ],
)
@fuzz
@given(data=st.data())
def test_files_and_replies(tmp_path, read, contents, kind, data):
    (path := tmp_path / "file").write_bytes(data.draw(contents))
    with suppress(HabitError):
        assert isinstance(read(path), kind)
