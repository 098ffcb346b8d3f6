import httpx
import pytest

from habitd.daemon.cli.demo.story import free_port
from habitd.daemon.server.serve import serving
from tests.support.driving import eventually

TASKS, FEEDBACK = "/v1/agents/a/tasks", "/v1/agents/a/feedback"


@pytest.fixture
async def daemon(open_core):
    async with (
        open_core(mqtt={"port": free_port()}) as core,
        serving(core) as url,
        httpx.AsyncClient(base_url=url, trust_env=False) as http,
    ):
        yield core, http


async def test_task_feedback_task(daemon):
    _, http = daemon
    first = (await http.post(TASKS, json={"id": "1", "input": "hello"})).json()
    assert first == {
        "id": "1",
        "output": "no idea",
        "confidence": 0.5,
        "unsure": False,
        "adapter": None,
        "memories": [],
        "route": "full",
    }
    receipt = await http.post(FEEDBACK, json={"id": "1", "expected": "hi"})
    assert receipt.json() == {"id": "1", "kind": "feedback"}
    assert (await http.post(TASKS, content="hello")).json()["output"] == "hi"


async def test_bad_requests_are_named_and_store_nothing(daemon):
    core, http = daemon
    await http.post(TASKS, json={"id": "1", "input": "hello"})
    events = core.log.head.seq
    for route, body, status, cause in [
        (TASKS, '{"input": ', 400, "broken JSON"),
        (TASKS, "", 400, "must not be empty"),
        (TASKS, b"\xff\xfe", 400, "not UTF-8"),
        (TASKS, '{"input": "\\ud800"}', 400, "surrogate"),
        (TASKS, '{"text": "hello"}', 400, "unknown field `text`"),
        (TASKS, '{"input": 7}', 400, "`input` should be a valid string"),
        (TASKS, '{"id": "1", "input": "other"}', 409, "another body"),
        (TASKS, "x" * 300_000, 413, "262144 bytes"),
        ("/v1/agents/b/tasks", "hello", 404, 'unknown agent "b": the agents are a, a1'),
        (FEEDBACK, '{"id": "2", "reward": 1}', 404, 'unknown id "2"'),
        (FEEDBACK, '{"id": "1", "reward": 1.5}', 400, "from 0 to 1, not 1.5"),
        (FEEDBACK, '{"id": "1", "reward": NaN}', 400, "NaN"),
        (FEEDBACK, '{"id": "1"}', 400, "needs a reward"),
        (FEEDBACK, '{"id": "1", "expected": 3}', 400, "no valid text answer"),
        (FEEDBACK, "[" * 100_000, 413, "nested deeper"),
        ("/control/rebuild", "{}", 401, "for the habitd command"),
    ]:
        response = await http.post(route, content=body)
        assert response.status_code == status, cause
        assert cause in response.json()["error"]
    assert core.log.head.seq == events
    assert (await http.post(TASKS, content="still there?")).json()["output"] == "no idea"


async def test_health_needs_the_broker_and_the_model(open_core, mosquitto, models):
    mosquitto.kill()
    async with (
        open_core(mqtt={"url": mosquitto.url}) as core,
        serving(core) as url,
        httpx.AsyncClient(base_url=url, trust_env=False) as http,
    ):

        async def healthy():
            return (await http.get("/health")).status_code == 200

        down = await http.get("/health")
        assert down.status_code == 503
        assert "MQTT broker" in down.json()["problems"][0]
        mosquitto.start()
        await eventually(healthy)
        models.policy.problem = "the model's process crashed"
        assert not await healthy()
