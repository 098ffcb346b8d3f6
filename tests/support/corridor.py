"""An environment as a plug-in's author would write one: walk right, or left, to a door."""

from contextlib import asynccontextmanager

from habitd.environments import WON, Call, Observation, Option, Profile, ToolSpec

WAYS = {"left": -1, "right": 1}
WALK = ToolSpec(
    name="walk", parameters={"properties": {"way": {"enum": [*WAYS]}}, "required": ["way"]}
)


def walk(way):
    return Call(tool="walk", arguments={"way": way})


class Corridor:
    def __init__(self, options):
        self.options, self.place = options, 0

    async def describe(self):
        quests = {
            str(n): f"Reach door {n} on the right." for n in range(self.options.get("doors", 0))
        }
        return Profile(text="A corridor.", tools=(WALK,), worlds=quests or {"empty": None})

    async def reset(self, world):
        self.place, self.has_door = 0, world != "empty"
        return self.seen()

    async def step(self, call):
        if self.options.get("broken"):
            raise ZeroDivisionError("the floor gave way")
        if abs(self.place + (stride := WAYS[call.arguments["way"]])) > 2:
            return Observation(text="A wall.", failed=True)
        self.place += stride
        return self.seen()

    async def check(self):
        return {f"at {self.place}", *([WON] if self.has_door and self.place == 2 else [])}

    def seen(self):
        options = tuple(Option(call=walk(way), wording=f"go {way}") for way in WAYS)
        done = self.has_door and self.place == 2
        return Observation(text=f"At {self.place}.", options=options, done=done)


@asynccontextmanager
async def open_corridor(setting):
    yield Corridor(setting.options)
