"""Home Assistant's core with the house in it. Runs under Home Assistant's Python.

Each line on standard input is a JSON request, `connect` or `say`, and gets one line in reply. Only
the integrations that the house needs are loaded, no port is opened, and only loopback is reached.
"""

import asyncio
import json
import logging
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest.mock import AsyncMock, patch

from homeassistant import auth, bootstrap, config_entries, core, loader
from homeassistant.components import conversation
from homeassistant.components.homeassistant.exposed_entities import async_expose_entity
from homeassistant.components.intent import async_register_timer_handler
from homeassistant.helpers import area_registry, device_registry, entity_registry, floor_registry
from homeassistant.helpers.json import json_dumps
from homeassistant.setup import async_setup_component
from homeassistant.util import dt, slugify

from household import devices
from household.house import States, entities, plan

INTEGRATIONS = ("homeassistant", *devices.CLASSES, "script", "intent", "llm", "conversation")
LOOPBACK = "127.0.0.1"
STUBBED = (
    "http.async_get_source_ip",
    "network.util.async_get_source_ip",
    "http.server.HomeAssistantHTTP.async_bind",
    "http.server.HomeAssistantHTTP.start",
)
# A device needs a config entry. This one is ignored, so nothing is loaded for it.
SATELLITES = {
    "domain": "conversation",
    "title": "Satellites",
    "source": config_entries.SOURCE_IGNORE,
    "data": {},
    "options": {},
    "discovery_keys": {},
    "subentries_data": None,
    "unique_id": None,
    "version": 1,
    "minor_version": 1,
}


def only_loopback(event: str, arguments: tuple[Any, ...]) -> None:
    """An audit hook that refuses any other host."""
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in (LOOPBACK, LOOPBACK.encode()):
        raise PermissionError(f"this Home Assistant may reach only {LOOPBACK}, not {host}")


class Home:
    def __init__(self, folder: str, language: str) -> None:
        self.hass, self.language = core.HomeAssistant(folder), language
        self.devices: dict[str, Any] = {}
        self.areas: dict[str, str] = {}
        self.satellites = config_entries.ConfigEntry(**SATELLITES)
        self.agent = conversation.HOME_ASSISTANT_AGENT
        self.log: list[dict[str, Any]] = []

    async def start(self) -> None:
        hass = self.hass
        hass.config.skip_pip, hass.config.language = True, self.language
        await hass.config.async_set_time_zone("Europe/Berlin")
        Path(hass.config.path("configuration.yaml")).touch()
        loader.async_setup(hass)
        hass.config_entries = config_entries.ConfigEntries(hass, {})
        await bootstrap.async_load_base_functionality(hass)
        hass.auth = await auth.auth_manager_from_config(hass, [], [])
        config = {"script": self._scripts()}
        for domain in INTEGRATIONS:
            if not await async_setup_component(hass, domain, config):
                sys.exit(f"Home Assistant could not set up {domain}")
        await hass.async_start()
        await hass.config_entries.async_add(self.satellites)
        self._add_areas()
        await self._add_entities()
        conversation.chat_log.async_subscribe_chat_logs(hass, self._note)
        await hass.async_block_till_done()

    async def connect(self, integration: str, url: str, token: str, model: str) -> dict[str, Any]:
        """Adds an integration by its own forms. Its agent then answers in the matcher's place."""
        entries = self.hass.config_entries
        if integration == "ollama":
            form = await entries.flow.async_init(integration, context={"source": "user"})
            entry = (await _fill(entries.flow, form, {"url": url, "api_key": token}))["result"]
            await self.hass.async_block_till_done()
            handler = (entry.entry_id, "conversation")
            form = await entries.subentries.async_init(handler, context={"source": "user"})
            options = {"name": model, "model": f"{model}:latest", "llm_hass_api": ["assist"]}
            await _fill(entries.subentries, form, options)
        else:
            form = await entries.flow.async_init(integration, context={"source": "user"})
            answers = ({"base_url": f"{url}/v1", "api_key": token}, {"chat_model": model})
            entry = (await _fill(entries.flow, form, *answers))["result"]
        await self.hass.async_block_till_done()
        registry = entity_registry.async_get(self.hass)
        [agent] = entity_registry.async_entries_for_config_entry(registry, entry.entry_id)
        self.agent = agent.entity_id
        return {"agent": self.agent}

    async def say(
        self, text: str, start: States, conversation_id: str | None, satellite: str | None
    ) -> dict[str, Any]:
        """Sets the `start` states, and says the text, to a satellite in that area if any."""
        for key, values in start.items():
            self.devices[key].reset(values)
        device = self._satellite(satellite) if satellite else None
        await self.hass.async_block_till_done()
        self.log.clear()
        began = time.perf_counter()
        result = await conversation.async_converse(
            self.hass, text, conversation_id, core.Context(), self.language, self.agent, device
        )
        seconds, now = time.perf_counter() - began, dt.now()
        await self.hass.async_block_till_done()
        error = result.response.error_code is not None
        return {
            "reply": result.response.speech.get("plain", {}).get("speech") or "",
            "error": error,
            "unanswered": error and self.agent != conversation.HOME_ASSISTANT_AGENT,
            "calls": self._calls(),
            "states": {key: device.values for key, device in self.devices.items()},
            "ms": seconds * 1000,
            "now": now.isoformat(),
            "conversation_id": result.conversation_id,
        }

    def _scripts(self) -> dict[str, Any]:
        scripts = {}
        for entity in entities().values():
            if entity.domain == "script":
                name = entity.names(self.language)[0]
                scripts[slugify(name)] = {"alias": name, "sequence": [{"event": entity.key}]}
                script = devices.Script(entity, f"script.{slugify(name)}")
                self.hass.bus.async_listen(entity.key, script.ran)
                self.devices[entity.key] = script
        return scripts

    def _add_areas(self) -> None:
        floors = {}
        for key, table in plan()["floors"].items():
            name, *aliases = table[self.language]
            floor = floor_registry.async_get(self.hass).async_create(name, aliases={*aliases})
            floors[key] = floor.floor_id
        for key, table in plan()["areas"].items():
            name, *aliases = table[self.language]
            self.areas[key] = (
                area_registry.async_get(self.hass)
                .async_create(name, aliases={*aliases}, floor_id=floors.get(table.get("floor")))
                .id
            )

    async def _add_entities(self) -> None:
        for key, entity in entities().items():
            if key not in self.devices:
                self.devices[key] = devices.CLASSES[entity.domain](entity, self.language)
                await self.hass.data[entity.domain].async_add_entities([self.devices[key]])
            entity_id = self.devices[key].entity_id
            entity_registry.async_get(self.hass).async_update_entity(
                entity_id,
                area_id=self.areas.get(entity.area),
                aliases=[entity_registry.COMPUTED_NAME, *entity.names(self.language)[1:]],
            )
            async_expose_entity(self.hass, "conversation", entity_id, True)

    def _satellite(self, area: str) -> str:
        """The id of a device in that area that has timers."""
        registry = device_registry.async_get(self.hass)
        device = registry.async_get_or_create(
            config_entry_id=self.satellites.entry_id,
            identifiers={("satellite", area)},
            name="Satellite",
        )
        registry.async_update_device(device.id, area_id=self.areas[area])
        async_register_timer_handler(self.hass, device.id, lambda *_: None)
        return device.id

    def _note(self, _conversation: str, kind: str, data: dict[str, Any]) -> None:
        if kind == "content_added":
            self.log.append(data["content"])

    def _calls(self) -> list[dict[str, Any]]:
        results = {one["tool_call_id"]: one["result"] for one in self.log if "result" in one}
        return [
            {"name": call.tool_name, "arguments": call.tool_args} | results[call.id]
            for content in self.log
            for call in content.get("tool_calls") or ()
            if call.id in results
        ]


async def _fill(flows: Any, form: dict[str, Any], *answers: dict[str, Any]) -> dict[str, Any]:
    for answer in answers:
        if form["type"] != "form" or form["errors"]:
            break
        form = await flows.async_configure(form["flow_id"], answer)
    if form["type"] != "create_entry":
        problem = form.get("errors") or form.get("reason") or form.get("step_id")
        sys.exit(f"Home Assistant's set-up of {form['handler']} stopped: {problem}")
    return form


async def main(folder: str, language: str) -> None:
    home = Home(folder, language)
    await home.start()
    while line := await asyncio.to_thread(sys.stdin.readline):
        request = json.loads(line)
        handle = {"connect": home.connect, "say": home.say}[request.pop("do")]
        print(json_dumps(await handle(**request)), flush=True)
    await home.hass.async_stop()


if __name__ == "__main__":
    logging.basicConfig(level=logging.WARNING)
    sys.addaudithook(only_loopback)
    with ExitStack() as stubs:
        for name in STUBBED:
            stub = AsyncMock(return_value=LOOPBACK)
            stubs.enter_context(patch(f"homeassistant.components.{name}", stub))
        asyncio.run(main(*sys.argv[1:]))
