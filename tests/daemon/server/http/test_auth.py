import pytest
from prometheus_client.parser import text_string_to_metric_families
from pydantic import ValidationError

from habitd.store.errors import HabitError
from tests.support.driving import ask, eventually, grade, teach, train

ROUTES = {
    "ask": [("POST", "/v1/agents/a/tasks"), ("GET", "/v1/models/a")],
    "teach": [("POST", "/v1/agents/a/feedback")],
    "operate": [
        *(("POST", f"/v1/agents/a/{name}") for name in ("train", "rollback", "forget")),
        *(("GET", path) for path in ("/v1/status", "/metrics", "/page/a/inbox")),
    ],
}
EVERY = [route for routes in ROUTES.values() for route in routes]


def bearer(name):
    return {"authorization": f"Bearer {name:-<16}"}


@pytest.fixture
def tokens(tmp_path):
    tables = {scope: {"scopes": [scope]} for scope in ROUTES}
    tables["other"] = {"scopes": [*ROUTES], "agents": ["a1"]}
    for name, table in tables.items():
        table["file"] = tmp_path / name
        table["file"].write_text(f"{name:-<16}\n")
    return tables


async def test_each_route_needs_its_scope_and_its_agent(daemon, tokens):
    async with daemon(tokens=tokens) as (_, http):
        for scope, routes in ROUTES.items():
            for method, path in routes:
                for name in (*tokens, "unknown", None):
                    response = await http.request(method, path, headers=name and bearer(name))
                    allowed = name == scope or (
                        name == "other" and path in ("/v1/status", "/metrics")
                    )
                    refusal = None if allowed else 403 if name in tokens else 401
                    status = response.status_code
                    assert (status if status in (401, 403) else None) == refusal, (name, path)
        assert (await http.post("/control/status", headers=bearer("operate"))).status_code == 401


async def test_a_caller_learns_nothing_of_what_is_not_theirs(daemon, tokens):
    async with daemon(tokens=tokens) as (core, http):
        core.warning_sources.append(lambda: "a path")
        for name, told in [(None, False), ("ask", False), ("other", False), ("operate", True)]:
            health = (await http.get("/health", headers=name and bearer(name))).json()
            assert (health["status"], "a path" in health["problems"]) == ("degraded", told)
        assert [*(await http.get("/v1/status", headers=bearer("other"))).json()["agents"]] == ["a1"]
        assert 'agent="a"' not in (await http.get("/metrics", headers=bearer("other"))).text
        assert (await http.post("/v1/agents/b/tasks", headers=bearer("other"))).status_code == 403
        assert (await http.post("/v1/agents/b/tasks")).status_code == 401


async def test_an_operator_trains_rolls_back_and_erases(daemon, tokens):
    async with daemon(tokens=tokens) as (core, http):
        http.headers.update(bearer("operate"))
        await teach(core, {f"question {n}?": "yes" for n in range(60)})
        assert (await http.post("/v1/agents/a/train")).status_code == 202
        await eventually(lambda: core.scheduler.states["a"].result)
        assert (await http.post("/v1/agents/a/rollback")).json()["rolled_back"] == "v1"
        await ask(core, "hello", id="1", subject="s")
        for confirm in (False, True):
            asked = {"subject": "s", "confirm": confirm}
            assert (await http.post("/v1/agents/a/forget", json=asked)).json()["erased"] == confirm
            assert bool(core.reader.task("a", "1")) != confirm


async def test_without_tokens_no_page_gets_in_and_nothing_can_be_destroyed(daemon):
    async with daemon() as (core, http):
        for method, path in [*EVERY, ("GET", "/health")]:
            for header in [
                {"origin": "https://example.com"},
                {"origin": "null"},
                {"sec-fetch-site": "cross-site"},
                {"host": "example.com:8737"},
                {"host": "127.0.0.1.example.com"},
            ]:
                response = await http.request(method, path, content="hello", headers=header)
                assert response.status_code == 403, (path, header)
        for name in ("train", "rollback", "forget"):
            assert (await http.post(f"/v1/agents/a/{name}")).status_code == 401
        assert core.log.head.seq == 0
        for host in ("localhost", "[::1]:8737", "[::1]"):
            assert (await http.get("/v1/status", headers={"host": host})).is_success
        assert core.folder.root.stat().st_mode & 0o077 == 0


async def test_a_config_that_would_let_strangers_in_is_refused(open_core, daemon, tokens):
    for listen in ("0.0.0.0:1", "[::]:1", "desk.local:1"):
        with pytest.raises(ValidationError, match="needs a token"):
            open_core(http={"listen": listen})
    for text, cause in [("short", "16 characters"), ("", "one line"), (f"{'ask':-<16}", "same")]:
        tokens["teach"]["file"].write_text(text)
        with pytest.raises(HabitError, match=cause):
            async with daemon(tokens=tokens):
                pass


async def test_metrics_show_queue_latency_accuracy_and_cycles(daemon):
    async with daemon() as (core, http):
        for id, expected in enumerate(["no idea", "no idea", "no idea", "xyz"]):
            await ask(core, f"task {id}", id=str(id))
            await grade(core, str(id), expected=expected)
        await teach(core, {f"question {n}?": "yes" for n in range(60)})
        await train(core)
        figures = {
            (sample.name.removeprefix("habitd_"), *sample.labels.values()): sample.value
            for family in text_string_to_metric_families((await http.get("/metrics")).text)
            for sample in family.samples
        }
    assert figures["accuracy_ratio", "a"] == 0.75
    assert (figures["task_seconds_count", "a"], figures["queue_tasks", "a"]) == (4, 0)
    assert (figures["cycles", "a", "promoted"], figures["cycles", "a1", "promoted"]) == (1, 0)


async def test_past_the_rate_comes_a_refusal_for_that_agent_alone(daemon):
    async with daemon(limits={"rate": 2}) as (core, http):
        sent = [await http.post(f"/v1/agents/{a}/tasks", content="hi") for a in (*"aaa", "a1")]
        assert [response.status_code for response in sent] == [200, 200, 429, 200]
        assert "limits.rate" in sent[2].json()["error"]
        assert core.reader.counts("a").tasks == 2
