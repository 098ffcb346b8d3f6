"""A house, with the requests and results of Home Assistant 2026.11 as they were recorded."""

import json

import yaml

from habitd.daemon.home.house import House

WARMTH = {"current_temperature": 18.5, "temperature": "20"}
DEVICES = {  # names: domain, areas, state, attributes
    "Kitchen Light": ("light", "Kitchen", "on", {"brightness_pct": "60"}),
    "Island Pendants": ("light", "Kitchen", "off", {}),
    "Bedroom Lamp": ("light", "Bedroom", "off", {}),
    "Reading Lamp": ("light", "Bedroom", "off", {}),
    "Hall Light": ("light", "Hall, Entrance", "off", {}),
    "Fan": ("fan", "Bedroom", "on", {"percentage": "50"}),
    "Shower Fan": ("fan", "Bathroom", "off", {}),
    "Kettle": ("switch", "Kitchen", "unavailable", {}),
    "Side Door": ("lock", "Hall, Entrance", "locked", {}),
    "Study Blind": ("cover", "Study", "open", {"current_position": "40"}),
    "Study Thermostat": ("climate", "Study", "heat", WARMTH),
    "Cellar Humidity": ("sensor", "Cellar", "71", {"unit_of_measurement": "%"}),
    "Study Window": ("binary_sensor", "Study", "on", {"device_class": "window"}),
    "TV, Television": ("media_player", "Lounge", "playing", {"volume_level": 0.35}),
    "Robot": ("vacuum", "Lounge", "docked", {}),
    "Groceries": ("todo", None, "1", {}),
    "Gästezimmerlampe": ("light", "Gästezimmer", "off", {}),
    "Küchenrollo": ("cover", "Kitchen", "closed", {}),
}  # fmt: skip
TARGET = ("name", "area", "floor", "domain")
ARGUMENTS = {
    "homeassistant__GetLiveContext": ("name", "domain", "area"),
    "intent__HassTurnOn": (*TARGET, "device_class"),
    "intent__HassTurnOff": (*TARGET, "device_class"),
    "intent__HassSetPosition": (*TARGET, "position"),
    "intent__HassStartTimer": ("hours", "minutes", "seconds", "name"),
    "light__HassLightSet": (*TARGET, "color", "temperature", "brightness"),
    "fan__HassFanSetSpeed": (*TARGET, "percentage"),
    "climate__HassClimateSetTemperature": ("temperature", "name", "area", "floor"),
    "media_player__HassMediaPause": TARGET,
    "media_player__HassSetVolumeRelative": ("volume_step", "name", "area"),
    "vacuum__HassVacuumStart": TARGET,
    "vacuum__HassVacuumReturnToBase": TARGET,
    "todo__HassListAddItem": ("item", "name"),
    "todo__get_items": ("todo_list",),
    "llm__GetDateTime": (),
    "script__wind_down": (),
}
NOW = {"date": "2026-03-05", "time": "14:07:30", "timezone": "CET", "weekday": "Thursday"}


def listing(heading, names, *, live=False):
    rows = []
    for name in names:
        domain, areas, state, attributes = DEVICES[name]
        row = {"names": name, "domain": domain} | ({"areas": areas} if areas else {})
        rows.append(row | ({"state": state, "attributes": attributes} if live else {}))
    return f"{heading} Context: the devices\n{yaml.dump(rows, allow_unicode=True, sort_keys=False)}"


def system(here=None, without=()):
    place = f"You are in area {here} and all generic commands go there." if here else ""
    return f"Be brief.\n{listing('Static', [n for n in DEVICES if n not in without])}\n{place}"


def tools(rename=str):
    def tool(name, arguments):
        parameters = {"type": "object", "properties": {one: {} for one in arguments}}
        return {"type": "function", "function": {"name": rename(name), "parameters": parameters}}

    return [tool(*one) for one in ARGUMENTS.items()]


def house(here=None):
    return House.of(system(here), tools())


def failure(kind, text):
    return json.dumps({"data": {"error": kind, "error_text": text}, "error": True})


def result(call, broken=()):
    """What Home Assistant returns for a call. The `broken` devices fail."""
    reached = [", ".join(one.names) for one in house().addressed(call)]
    intent, floor = call.tool.rpartition("__")[2], call.arguments.get("floor")
    if floor and floor != "First Floor":
        return failure("MatchFailedError", f"The floor does not exist (given floor '{floor}')")
    if intent == "GetLiveContext":
        data = {"result": listing("Live", reached, live=True)}
    elif intent in ("GetDateTime", "get_items", "wind_down"):
        items = {"items": [{"summary": "Oats", "status": "needs_action"}]}
        data = {"GetDateTime": NOW, "get_items": items}.get(intent, {"result": {}})
    elif reached and {*reached} <= {*broken}:
        return failure("IntentHandleError", "Failed to call turn_on for: ['light.x']")
    else:
        targets = {"success": [], "failed": []}
        for names in ["Bedroom Lamp"] if floor else reached:
            target = {
                "name": names.split(", ")[0],
                "type": "entity",
                "id": f"{DEVICES[names][0]}.x",
            }
            targets["failed" if names in broken else "success"].append(target)
        data = {"speech": {}, "response_type": "action_done", "data": targets}
    return json.dumps({"data": data, "error": False})


def brief(calls):
    """Calls as "TurnOn Fan; LightSet Kitchen light 30": each intent with its values."""

    def values(call):
        given = {
            k: v for k, v in call.arguments.items() if k != "domain" or "name" not in call.arguments
        }
        return [str(value[0] if isinstance(value, list) else value) for value in given.values()]

    intents = (call.tool.rpartition("__")[2].removeprefix("Hass") for call in calls)
    return "; ".join(" ".join([i, *values(c)]) for i, c in zip(intents, calls, strict=True))
