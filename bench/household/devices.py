"""Simulated devices as Home Assistant entities. Runs under Home Assistant's Python."""

from typing import Any

from homeassistant.components import (
    binary_sensor,
    climate,
    cover,
    fan,
    light,
    lock,
    media_player,
    scene,
    sensor,
    switch,
    todo,
    vacuum,
)
from homeassistant.const import UnitOfTemperature
from homeassistant.exceptions import HomeAssistantError
from homeassistant.util.color import color_name_to_rgb

from household.house import Entity, Values

COLORS = ("white", "red", "green", "blue", "yellow", "orange", "purple", "pink")
RGB = {name: tuple(color_name_to_rgb(name)) for name in COLORS}


def value(name: str) -> property:
    return property(lambda self: self.values[name])


def command(**changes: Any) -> Any:
    async def run(self: "Device", **_: Any) -> None:
        self.change(**changes)

    return run


class Device:
    """Keeps its state in `values`, in the form that sentences are graded by."""

    _attr_should_poll = False
    available = value("available")

    def __init__(self, entity: Entity, language: str) -> None:
        self.entity, self.values = entity, entity.at_rest(on=False)
        self._attr_name, self._attr_unique_id = entity.names(language)[0], entity.key
        self._attr_device_class = None if entity.domain == "light" else entity.kind

    def reset(self, values: Values) -> None:
        self.values = values
        self.async_write_ha_state()

    def change(self, **changes: Any) -> None:
        if self.values["fault"]:
            self.values = self.values | {"tried": True}
            raise HomeAssistantError(self.values["fault"])
        self.reset(self.values | changes)


class OnOff(Device):
    is_on = property(lambda self: self.values["state"] == "on")
    async_turn_on, async_turn_off = command(state="on"), command(state="off")


class Light(OnOff, light.LightEntity):
    brightness = property(lambda self: round(self.values["brightness"] * 2.55))
    rgb_color = property(lambda self: RGB.get(self.values["color"], self.values["color"]))
    supported_color_modes = property(lambda self: {self.color_mode})

    @property
    def color_mode(self) -> light.ColorMode:
        return light.ColorMode.RGB if self.entity.kind == "color" else light.ColorMode.BRIGHTNESS

    async def async_turn_on(self, **given: Any) -> None:
        changes: Values = {"state": "on"}
        if "brightness" in given:
            changes["brightness"] = round(given["brightness"] / 2.55)
        if rgb := tuple(given.get("rgb_color", ())):
            changes["color"] = next((name for name in RGB if RGB[name] == rgb), rgb)
        self.change(**changes)


class Switch(OnOff, switch.SwitchEntity):
    pass


class Fan(OnOff, fan.FanEntity):
    _attr_supported_features = (
        fan.FanEntityFeature.SET_SPEED
        | fan.FanEntityFeature.TURN_ON
        | fan.FanEntityFeature.TURN_OFF
    )
    percentage = property(lambda self: self.values["speed"] if self.is_on else 0)

    async def async_turn_on(self, percentage: int | None = None, *_: Any, **__: Any) -> None:
        await self.async_set_percentage(self.values["speed"] if percentage is None else percentage)

    async def async_set_percentage(self, percentage: int) -> None:
        self.change(**({"state": "on", "speed": percentage} if percentage else {"state": "off"}))


class Cover(Device, cover.CoverEntity):
    current_cover_position = value("position")
    is_closed = property(lambda self: self.values["position"] == 0)
    async_open_cover, async_close_cover = command(position=100), command(position=0)
    async_stop_cover = command()

    async def async_set_cover_position(self, **given: Any) -> None:
        self.change(position=given["position"])


class Lock(Device, lock.LockEntity):
    is_locked = property(lambda self: self.values["state"] == "locked")
    async_lock, async_unlock = command(state="locked"), command(state="unlocked")


class Climate(Device, climate.ClimateEntity):
    _attr_native_temperature_unit = UnitOfTemperature.CELSIUS
    _attr_supported_features = (
        climate.ClimateEntityFeature.TARGET_TEMPERATURE
        | climate.ClimateEntityFeature.TURN_ON
        | climate.ClimateEntityFeature.TURN_OFF
    )
    hvac_modes = property(lambda _: [climate.HVACMode.HEAT, climate.HVACMode.OFF])
    hvac_mode = property(lambda self: climate.HVACMode(self.values["state"]))
    native_target_temperature, native_current_temperature = value("temperature"), value("current")

    async def async_set_hvac_mode(self, hvac_mode: climate.HVACMode) -> None:
        self.change(state=hvac_mode.value)

    async def async_set_temperature(self, **given: Any) -> None:
        self.change(temperature=given["temperature"])


class Player(Device, media_player.MediaPlayerEntity):
    _attr_supported_features = (
        media_player.MediaPlayerEntityFeature.TURN_ON
        | media_player.MediaPlayerEntityFeature.TURN_OFF
        | media_player.MediaPlayerEntityFeature.PLAY
        | media_player.MediaPlayerEntityFeature.PAUSE
        | media_player.MediaPlayerEntityFeature.NEXT_TRACK
        | media_player.MediaPlayerEntityFeature.PREVIOUS_TRACK
        | media_player.MediaPlayerEntityFeature.VOLUME_SET
        | media_player.MediaPlayerEntityFeature.VOLUME_STEP
        | media_player.MediaPlayerEntityFeature.VOLUME_MUTE
    )
    _attr_media_title = "Harbour Mornings"
    state = property(lambda self: media_player.MediaPlayerState(self.values["state"]))
    volume_level = property(lambda self: self.values["volume"] / 100)
    is_volume_muted = value("muted")
    async_turn_on, async_turn_off = command(state="playing"), command(state="off")
    async_media_play, async_media_pause = command(state="playing"), command(state="paused")

    async def async_set_volume_level(self, volume: float) -> None:
        self.change(volume=round(volume * 100))

    async def async_mute_volume(self, mute: bool) -> None:
        self.change(muted=mute)

    async def async_media_next_track(self) -> None:
        self.change(track=self.values["track"] + 1)

    async def async_media_previous_track(self) -> None:
        self.change(track=self.values["track"] - 1)


class Vacuum(Device, vacuum.StateVacuumEntity):
    _attr_supported_features = (
        vacuum.VacuumEntityFeature.STATE
        | vacuum.VacuumEntityFeature.START
        | vacuum.VacuumEntityFeature.RETURN_HOME
    )
    activity = property(lambda self: vacuum.VacuumActivity(self.values["state"]))
    async_start, async_return_to_base = command(state="cleaning"), command(state="returning")


class Sensor(Device, sensor.SensorEntity):
    native_value = value("state")
    native_unit_of_measurement = property(lambda self: self.entity.unit)


class BinarySensor(OnOff, binary_sensor.BinarySensorEntity):
    pass


class Scene(Device, scene.Scene):
    async def async_activate(self, **_: Any) -> None:
        self.change(runs=self.values["runs"] + 1)


class ShoppingList(Device, todo.TodoListEntity):
    """Holds what is still to be bought: a completed item leaves it."""

    _attr_supported_features = (
        todo.TodoListEntityFeature.CREATE_TODO_ITEM
        | todo.TodoListEntityFeature.UPDATE_TODO_ITEM
        | todo.TodoListEntityFeature.DELETE_TODO_ITEM
    )

    @property
    def todo_items(self) -> list[todo.TodoItem]:
        status, items = todo.TodoItemStatus.NEEDS_ACTION, self.values["items"]
        return [todo.TodoItem(item, f"item-{at}", status) for at, item in enumerate(items)]

    async def async_create_todo_item(self, item: todo.TodoItem) -> None:
        self.change(items=[*self.values["items"], item.summary])

    async def async_update_todo_item(self, item: todo.TodoItem) -> None:
        if item.status == todo.TodoItemStatus.COMPLETED:
            await self.async_delete_todo_items([item.uid])

    async def async_delete_todo_items(self, uids: list[str]) -> None:
        self.change(items=[item.summary for item in self.todo_items if item.uid not in uids])


class Script:
    """Counts the runs of a script, whose entity is Home Assistant's own."""

    def __init__(self, entity: Entity, entity_id: str) -> None:
        self.entity_id, self.values = entity_id, entity.at_rest(on=False)

    def reset(self, values: Values) -> None:
        self.values = values

    def ran(self, _event: object) -> None:
        self.values = self.values | {"runs": self.values["runs"] + 1}


CLASSES = {
    "light": Light,
    "switch": Switch,
    "fan": Fan,
    "cover": Cover,
    "lock": Lock,
    "climate": Climate,
    "media_player": Player,
    "vacuum": Vacuum,
    "sensor": Sensor,
    "binary_sensor": BinarySensor,
    "scene": Scene,
    "todo": ShoppingList,
}
