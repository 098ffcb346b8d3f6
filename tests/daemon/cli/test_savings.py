"""What the commands say of an upstream."""

import time

import pytest

from habitd.daemon.cli.doctor import Doctor
from habitd.daemon.cli.savings import describe_savings
from habitd.daemon.config.schema import Config
from tests.support.endpoint import listening, saying


@pytest.fixture
def upstream():
    with listening() as server:
        server.reply = lambda _: saying("billing")
        yield server


def test_status_ask_why_and_memory_name_upstream(habitd, tmp_path, upstream):
    with (tmp_path / "config.toml").open("a") as file:
        file.write("\nupstream = false\n[upstream]\n")
        file.write("url = '{url}'\nmodel = '{model}'".format(**upstream.table))

    def text(*arguments):
        return habitd(*arguments, as_json=False)

    assert "a, in front of big: no request yet" in text("status")
    assert "route upstream" in text("ask", "a", "I was charged twice", "--id", "t1")
    assert 'Answer (upstream): "billing"' in text("why", "a", "t1")
    assert "unverified" in text("memory", "list", "a")
    upstream.reply = lambda _: (503, {}, "")
    assert "a fallback" in text("ask", "a", "Hello there", "--id", "t2")
    assert "Fallback: upstream was unavailable" in text("why", "a", "t2")
    status = text("status")
    assert "requests: 1 upstream, 1 fallback" in status
    assert "no audit yet; the bound is 5.0%" in status
    assert "in money" not in status
    assert "j, in front" not in status


@pytest.mark.parametrize(
    ("audits", "error"),
    [(40, "too few audits for a rate (1 of 40 differed)"), (80, "2.5% (2 of 80 differed)")],
)
def test_an_error_rate_needs_enough_audits(audits, error):
    upstream = {
        "model": "big",
        "requests": {"local": 1200, "upstream": 300, "refused": 0},
        "local_share": 0.8,
        "audited_error": 0.025,
        "audited": audits,
        "max_error": 0.05,
        "spent": {"tokens": 9000, "money": 0.5},
        "saved": {"seconds": -4.0, "tokens": 32000, "money": 1.25},
    }
    assert [*describe_savings("a", upstream)] == [
        "a, in front of big: 80% of recent requests answered locally",
        "  requests: 1,200 local, 300 upstream",
        f"  audited error: {error}; the bound is 5.0%",
        "  saved, by estimate: -4.0 s, 32,000 tokens, 1.2500 in money",
    ]


async def test_doctor_asks_each_upstream_once_and_says_what_to_do(upstream, tmp_path):
    replies = {
        "big": saying("", finish="length"),  # as a model that spent its few tokens on thinking
        "locked": (401, {}, ""),
        "misspelt": (404, {}, ""),
        "busy": (429, {"retry-after": "30"}, ""),
        "website": (200, {}, "<html>"),
    }
    upstream.reply = lambda asked: replies.get(asked["model"]) or time.sleep(5)
    own = {name: {"model": name} for name in replies}
    own["slow"] = {"model": "slow", "timeout": 0.2}
    own["keyless"] = {"key_file": tmp_path / "missing"}
    agents = {name: {"upstream": table} for name, table in own.items()}
    config = Config.model_validate({"upstream": upstream.table, "agents": agents})
    big, *failed = await Doctor(config).upstreams()
    assert (big.ok, big.found) == (True, "big answers")
    advice = [
        *("locked.upstream.key_file", "misspelt.upstream.model", "rate limit"),
        *("website.upstream.url", "slow.upstream.timeout", "keyless.upstream.key_file"),
    ]
    for check, words in zip(failed, advice, strict=True):
        assert not check.ok
        assert words in check.advice
    assert [asked["model"] for *_, asked in upstream.heard].count("big") == 1
