import pytest

from habitd.daemon.outputs.tool_names import matching_tool, renamed
from habitd.store.outputs import Output


@pytest.mark.parametrize(
    ("name", "offered", "known", "match"),
    [
        ("On", ["intent__On", "intent__Off"], [], "intent__On"),
        ("intent__On", ["On"], [], "On"),
        ("a.b", ["a__b"], [], "a__b"),
        ("intent__On", ["assist__intent__On"], [], "assist__intent__On"),
        ("intent__On", ["assist__On"], ["intent__On", "intent__Off"], "assist__On"),
        ("On", ["On", "intent__On"], [], "On"),
        ("On", ["a__On", "b__On"], [], None),
        ("fan.on", ["light.on"], [], None),
        ("fan.on", ["light.on"], ["fan.on", "light.on"], None),
        ("on", ["fan.on"], ["on", "fan.on"], None),
        ("on", ["turn_on", "intent__On"], [], None),
        ("__", ["", "."], [], None),
    ],
)
def test_a_tool_is_found_under_another_prefix_unless_that_is_ambiguous(name, offered, known, match):
    assert matching_tool(name, offered, known) == match


def test_two_tools_of_one_answer_never_become_one():
    both = Output.of([{"name": name, "arguments": {}} for name in ("fan.on", "light.on")])
    assert renamed(both, ["on"]) == both
