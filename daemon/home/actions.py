"""What a clause asks for, and which of Home Assistant's intents does that in each domain."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from pydantic import JsonValue

from habitd.daemon.home.house import OFF, ON
from habitd.daemon.home.words import Word

LIGHT, POSITION, SPEED = "HassLightSet", "HassSetPosition", "HassFanSetSpeed"
TEMPERATURE, VOLUME, VOLUME_STEP = (
    "HassClimateSetTemperature",
    "HassSetVolume",
    "HassSetVolumeRelative",
)
VACUUM, DOCK = "HassVacuumStart", "HassVacuumReturnToBase"
TOGGLE = "toggle"  # no intent: it is ON or OFF, by the live state

STEP, DEGREES_STEP = 25, 1  # for "brighter" and "warmer"
KELVIN = {"warmer": 2700, "cooler": 6000}

_SWITCHED = {"on": ON, "start": ON, "off": OFF, "stop": OFF, "toggle": TOGGLE}
_MOVED = {"out": ON, "in": OFF, "open": ON, "close": OFF, "on": ON, "off": OFF, "lock": OFF}
_RUN = {"on": ON, "start": ON, "play": ON}
_INTENTS: dict[str, dict[str, str]] = {  # of a word with several cues, the first listed counts
    "cover": {**_MOVED, "up": ON, "down": OFF, "stop": "HassStopMoving", "toggle": TOGGLE},
    "valve": {**_MOVED, "start": ON, "stop": OFF},
    "lock": {"lock": ON, "close": ON, "unlock": OFF, "open": OFF},
    "media_player": {
        **{"mute": "HassMediaPlayerMute", "unmute": "HassMediaPlayerUnmute", **_SWITCHED},
        **{"stop": "HassMediaPause", "pause": "HassMediaPause", "play": "HassMediaUnpause"},
        **{"next": "HassMediaNext", "previous": "HassMediaPrevious"},
    },
    "vacuum": dict.fromkeys(("dock", "home", "stop", "off"), DOCK)
    | dict.fromkeys(("clean", "start", "on"), VACUUM),
    "lawn_mower": dict.fromkeys(("dock", "home", "stop", "off"), "HassLawnMowerDock")
    | dict.fromkeys(("clean", "start", "on"), "HassLawnMowerStartMowing"),
    **dict.fromkeys(("scene", "script", "button", "input_button"), _RUN),
    "light": {**_SWITCHED, "flick": TOGGLE},
    "switch": {**_SWITCHED, "heat": ON},
    **dict.fromkeys(("fan", "climate", "humidifier", "siren"), _SWITCHED),
    **dict.fromkeys(("input_boolean", "automation", "remote", "water_heater"), _SWITCHED),
}
_VALUES = {  # by domain: the intent that sets a number, and its argument
    "light": (LIGHT, "brightness"),
    "cover": (POSITION, "position"),
    "valve": (POSITION, "position"),
    "fan": (SPEED, "percentage"),
    "climate": (TEMPERATURE, "temperature"),
    "media_player": (VOLUME, "volume_level"),
    "humidifier": ("HassHumidifierSetpoint", "humidity"),
}
_MUTING = {"off": "mute", "on": "unmute"}  # said of the sound
_STOPPABLE = {"on", "clean", "play", "start", "open", "close", "lock", "unlock"}
_DIRECTIONS = {"up": 1, "down": -1}
_MORE_DIRECTIONS = {
    "climate": {"warmer": 1, "cooler": -1, "upwards": 1, "downwards": -1},
    "media_player": {"upwards": 1},
}
_CUES = frozenset(
    {*_DIRECTIONS, *_MORE_DIRECTIONS["climate"], *(cue for one in _INTENTS.values() for cue in one)}
)
_WEAK = frozenset({*_DIRECTIONS, "home", "start", "flick"})
RUN_BY_NAME = frozenset({"scene", "script"})


@dataclass(frozen=True)
class Effect:
    """An intent with its values. With a `step`, the one value is the live one plus that."""

    intent: str
    values: Mapping[str, JsonValue] = field(default_factory=dict)
    step: float | None = None

    @property
    def needs_state(self) -> bool:
        return self.step is not None or self.intent == TOGGLE


@dataclass(frozen=True)
class Action:
    cues: tuple[frozenset[str], ...] = ()  # of each word that has any, in order
    number: float | None = None
    unit: str | None = None
    absolute: bool = False  # the number is surely the new value, and no change by that much
    color: str | None = None  # a name, or kelvin

    def __bool__(self) -> bool:
        meant = any(not cues <= {"home"} for cues in self.cues)
        return meant or self.number is not None or self.color is not None

    @classmethod
    def of(cls, words: Sequence[Word]) -> "Action":
        cues = tuple(filter(None, _cues(words)))
        color = next(filter(None, (word.value("color") for word in words)), None)
        for at, word in reversed([*enumerate(words)]):
            if word.number is not None:
                units = (tag for one in words[at + 1 : at + 2] for tag in one.tags)
                unit = next((tag for tag in units if tag in ("percent", "degrees", "kelvin")), None)
                before = [one for one in words[:at] if not one.has("filler", "article")][-1:]
                before = [one for one in before if not one.has("by")]
                is_value = any(one.has("to") or (unit and one.has("place")) for one in before)
                return cls(cues, word.number, unit, is_value, color)
        if level := next(filter(None, (word.value("level") for word in words)), None):
            return cls(cues, float(level), "level", True, color)
        return cls(cues, color=color)

    @classmethod
    def without_hints(cls, words: Sequence[Word]) -> "Action":
        """What the words ask for outright: "too dark" only implies an action."""
        return cls.of([word for word in words if not word.has("hint")])

    def has(self, *cues: str) -> bool:
        return any(not one.isdisjoint(cues) for one in self.cues)

    def effect(self, domain: str) -> Effect | None:
        """None if entities of this domain cannot do it."""
        intent, direction = self._intent(domain), self._direction(domain)
        if self.has("play") and "play" not in _INTENTS.get(domain, ()):
            return None
        if self.number is not None or self.color:
            if self.unit == "level" and intent == OFF and domain not in ("cover", "valve"):
                return Effect(OFF)
            return self._setting(domain, intent, direction)
        if domain == "light" and (kelvin := next(filter(self.has, KELVIN), None)):
            return Effect(LIGHT, {"temperature": KELVIN[kelvin]})
        if direction and domain in _VALUES and (not intent or (intent == ON and domain != "cover")):
            return _stepped(domain, direction, None)
        return Effect(intent) if intent else None

    def _intent(self, domain: str) -> str | None:
        """By the last cue that the domain knows. A direction counts only with no other."""
        table = _INTENTS.get(domain, {})
        latest_first = self.cues[::-1]
        for cues in sorted(latest_first, key=lambda cues: cues <= _WEAK):
            if intent := next((table[cue] for cue in table if cue in cues), None):
                return intent
        return None

    def _direction(self, domain: str) -> int | None:
        table = _DIRECTIONS | _MORE_DIRECTIONS.get(domain, {})
        found: Iterator[int] = (table[c] for cues in self.cues[::-1] for c in cues if c in table)
        return next(found, None)

    def _setting(self, domain: str, intent: str | None, direction: int | None) -> Effect | None:
        number, values = self.number, dict[str, JsonValue]()
        if self.color:
            values = (
                {"temperature": int(self.color)} if self.color.isdigit() else {"color": self.color}
            )
        if self.unit == "kelvin" and number:
            values, number = {"temperature": int(number)}, None
        if values and domain != "light":
            return None
        if number is None:
            return Effect(LIGHT, values)
        in_degrees = self.unit == "degrees" or (self.unit is None and domain == "climate")
        if domain not in _VALUES or in_degrees != (domain == "climate"):
            return None
        if self.has("lock", "unlock") or (self.has("open", "close") and domain in ("light", "fan")):
            return None
        setter, argument = _VALUES[domain]
        if setter == POSITION and direction and not (self.unit or self.absolute):
            return None  # "um 7 hoch" is an hour
        if setter == POSITION:
            number = 100 - number if intent == OFF and not self.absolute else number
        elif direction and not self.absolute:
            return _stepped(domain, direction, number)
        return Effect(setter, {**values, argument: whole(number)})


SWITCH_ON = Action((frozenset({"on"}),))


def _cues(words: Sequence[Word]) -> Iterator[frozenset[str]]:
    """After "stop", what is to stop is no cue. After "let", "out" does not mean "off"."""
    stopped = lets = False
    for word in words:
        cues = word.tags & _CUES
        if any(one.has("volume") and not one.has("verb", "hint") for one in words):
            cues |= {_MUTING[cue] for cue in cues & _MUTING.keys()}
        cues -= _STOPPABLE if stopped else set()
        yield cues - {"off"} if lets and "out" in cues else cues
        stopped |= word.has("stop") or word.tags >= {"want", "off"}
        lets |= word.has("lets")


def _stepped(domain: str, direction: int, size: float | None) -> Effect:
    if domain == "media_player":
        step = whole(direction * size) if size else "up" if direction > 0 else "down"
        return Effect(VOLUME_STEP, {"volume_step": step})
    intent, argument = _VALUES[domain]
    usual = DEGREES_STEP if domain == "climate" else STEP
    return Effect(intent, {argument: None}, direction * (size or usual))


def whole(number: float) -> float:
    return int(number) if number == int(number) else round(number, 2)
