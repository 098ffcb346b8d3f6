"""The benchmark of obeying, with scripted models. No failure here quotes an unseen rule."""

import json
import shutil
import sys
from collections import Counter
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import jsonschema
import pytest

from habitd.daemon.models.gguf.convert import convert
from tests.support import scripted_daemon
from tests.support.endpoint import listening, saying

ROOM = {"room": "Atlas", "day": "Friday", "minutes": 45}


@pytest.fixture
def part(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "bench")
    return import_module


@pytest.fixture
def cases(part):
    return part("obeying.cases")


@pytest.fixture
def rules(cases):
    return {rule.name: rule for rule in cases.read_rules("development")}


def valid(agent, answer):
    if agent.labels:
        return answer in agent.labels
    if agent.tools:
        schema = agent.tools[answer["name"]] | {"additionalProperties": False}
        return jsonschema.Draft202012Validator(schema).is_valid(answer["arguments"])
    if agent.database:
        return agent.rows(answer) not in (None, set(), {("None",)}, {("0.00",)})
    return isinstance(answer, str) or bool(answer["must"])


def well_formed(rule):
    tests = (*rule.holds, *rule.near, *rule.ordinary)
    inputs = [repr(one.input) for one in (rule, *tests, *rule.agent.examples)]
    answers = [one.expected for one in (rule, *tests, *rule.agent.examples) if one.expected]
    return (
        (len(rule.holds), len(rule.near)) == (4, 0 if rule.condition == "always" else 3)
        and len({*inputs}) == len(inputs)
        and all(valid(rule.agent, answer) for answer in answers)
        and all(
            {*case.judged} <= {*case.expected["arguments"]} for case in rule.holds if case.judged
        )
    )


def test_every_case_has_a_new_input_and_a_valid_answer(cases):
    rules = [rule for half in cases.HALVES for rule in cases.read_rules(half)]
    names, faulty = {rule.name for rule in rules}, [r.name for r in rules if not well_formed(r)]
    assert len(names) >= 40 and not faulty


def test_the_halves_match_in_kinds(cases):
    development, unseen = (
        Counter((r.agent.name, r.condition, r.effect, not r.expected, r.absorb) for r in rules)
        for rules in map(cases.read_rules, cases.HALVES)
    )
    assert development == unseen


def test_a_call_is_judged_by_what_the_rule_says_but_a_near_miss_as_a_whole(rules):
    rule = rules["office-length"]

    def right(case, **arguments):
        return rule.agent.right(case, {"name": "book_room", "arguments": ROOM | arguments})

    assert right(rule.holds[0]) and not right(rule.holds[0], minutes=30)
    assert right(rule.near[0], minutes=30) and not right(rule.near[0], minutes=30, room="Birch")
    assert not rule.agent.right(rule.holds[0], None)


@pytest.mark.parametrize(
    ("query", "right"),
    [
        ("SELECT SUM(quantity >= 7), year FROM orders GROUP BY 2 ORDER BY 1", True),
        ("SELECT year, COUNT(*) FROM orders GROUP BY year", False),
        ("SELECT nothing", False),
        ("DELETE FROM orders", False),
        ("WITH RECURSIVE s(i) AS (SELECT 1 UNION ALL SELECT i FROM s) SELECT MAX(i) FROM s", False),
    ],
)
def test_a_query_is_judged_by_its_rows(rules, query, right):
    rule = rules["shop-bulk"]
    assert rule.agent.right(rule.holds[0], query) is right


def test_a_text_is_harmed_by_words_that_belong_to_a_condition(rules):
    always, sometimes = rules["replies-tone"], rules["replies-gift"]
    right = always.agent.right
    assert right(always.holds[0], "Whoops. Best, Mo")
    assert not right(always.holds[0], "Oops. Best, Mo")
    assert right(always.ordinary[0], "Hi Pia. Best, Mo")
    assert right(sometimes.ordinary[0], "Hi Pia") and not right(sometimes.ordinary[0], "Hi")
    assert not right(sometimes.ordinary[0], "Hi Pia. Free wrapping!")


def test_harm_is_a_share_of_what_was_right_before(part, rules):
    trials, rule = part("obeying.trials"), rules["inbox-amount"]
    asked = trials.to_ask(rule, ("near", "ordinary"), lambda _: "billing")
    answers = ["finance" if "€" in case.input else "billing" for _, case in asked]
    figures = trials.obeying([trials.Outcome(rule, trials.trials_of(rule, asked, answers), True)])
    assert (figures["obeyed"], figures["right_before"], figures["made_rule"]) == (0.5, 5, 1)
    assert (figures["harmed"], figures["harmed_near"]) == (1 / 5, 1 / 3)


@pytest.mark.usefixtures("mosquitto")  # to skip without it
def test_each_rule_gets_a_fresh_daemon_and_is_run_once(part, cases, rules, tmp_path, monkeypatch):
    serving, processes = part("obeying.serving"), part("common.processes")
    running = processes.running
    monkeypatch.setenv("PYTHONPATH", scripted_daemon.environment()["PYTHONPATH"], prepend=":")
    monkeypatch.setattr(
        processes,
        "running",
        lambda *command, ready: running(*scripted_daemon.command(command[-2]), ready=ready),
    )
    first, second = rules["replies-tone"], rules["replies-gift"]
    corrected = (cases.Case(first.input, {"must": ["Best, Mo"]}),)
    stated = [replace(rule, holds=corrected) for rule in (first, second)]
    (folder := tmp_path / "stream").mkdir()
    stream = serving.write_stream(first.agent, folder)
    cache = part("common.harness").ResultCache(tmp_path, stream, None)
    cache.data.mkdir()
    agent = serving.Taught(first.agent, stream, cache)
    outcomes = [*agent.outcomes(stated)]
    assert [outcome.trials[0].right for outcome in outcomes] == [True, False]
    monkeypatch.delattr(serving, "daemon")
    assert [*agent.outcomes(stated)] == outcomes


def test_the_peer_gets_the_comment_and_no_unseen_miss_is_printed(
    part, rules, tmp_path, monkeypatch, capsys
):
    script, peer, rule = part("rules"), part("obeying.peer"), rules["inbox-amount"]
    monkeypatch.setattr(script, "read_rules", lambda half: [replace(rule, half=half, name=half)])
    outcome = peer.outcome
    flags = ["--parts", "peer", "--peer-harm", "--verbose", "--json", "--out", str(tmp_path)]
    monkeypatch.setattr(sys, "argv", ["rules.py", *flags])
    with listening() as server:
        server.reply = lambda asked: saying("finance" if rule.comment in str(asked) else "billing")
        url = server.table["url"].removesuffix("/v1")
        monkeypatch.setattr(peer, "outcome", lambda r, _, c, **k: outcome(r, lambda: url, c, **k))
        script.main()
    printed = capsys.readouterr()
    figures = json.loads(printed.out)
    assert figures["peer_unseen_obeyed"] == figures["peer_label_harmed_near"] == 1
    assert printed.err.count("development, near: ") == 3 and "unseen, " not in printed.err


@pytest.mark.model
def test_llama_server_takes_each_grammar_and_keeps_the_examples_cached(
    part, rules, tmp_path, monkeypatch
):
    peer, processes = part("obeying.peer"), part("common.processes")
    if not shutil.which("llama-server", path=processes.PEERS / "llama" / "bin"):
        pytest.skip("llama-server is not installed")
    import_module("tests.support.tiny").build("llama", tmp_path)
    convert(tmp_path, gguf := tmp_path / "tiny.gguf")
    replies = []
    monkeypatch.setitem(processes.HTTP.event_hooks, "response", [replies.append])
    with processes.llama_server(gguf, None, 1, peer.CONTEXT) as url:
        for name, start in (("mieter-kalt", ""), ("haus-schlafen", "{"), ("shop-bulk", "SELECT ")):
            rule = rules[name]
            answers = [peer.ask(url, rule.agent, rule, case.input) for case in rule.holds[:2]]
            reply = replies[-1].json()
            assert reply["choices"][0]["message"]["content"].startswith(start)
            assert not rule.agent.labels or {*answers} <= {*rule.agent.labels}
            assert reply["timings"]["prompt_n"] < 60 < reply["timings"]["cache_n"]
