"""The `[agents.NAME]` table."""

from pathlib import Path
from typing import Annotated, Literal, Self

import home_assistant_intents
from pydantic import (
    Field,
    JsonValue,
    field_validator,
    model_validator,
)

from habitd.daemon.config.endpoint import Upstream
from habitd.daemon.config.section import ConfigPath, Section
from habitd.daemon.text import unknown
from habitd.store.records import Record, ToolSpec

SQLITE = "sqlite"  # the built-in toolbox
TO_PRACTISE = (
    'a sandbox can check only output = "sql" or "tool_call", or "text" with tools and max_steps '
    "above 1"
)
_BELONGS_TO = {"labels": "label", "json_schema": "json", "tools": "tool_call"}

OutputKind = Literal["text", "label", "json", "tool_call", "sql"]
MetricName = Literal["exact", "field_f1", "chrf", "sql", "judge"]
METRICS: dict[str, tuple[MetricName, ...]] = {  # that fit each output, its default first
    "text": ("chrf", "exact", "judge"),
    "label": ("exact",),
    "json": ("field_f1", "exact", "judge"),
    "tool_call": ("exact", "field_f1", "judge"),
    "sql": ("sql", "exact", "judge"),
}


class Practice(Section):
    environment: str | None = None
    options: dict[str, JsonValue] = Field(default_factory=dict)
    folder: ConfigPath = Field(Path(), validate_default=True)
    difficulty: int = Field(2, ge=1, le=8)
    style: str = Field("", max_length=1000)
    tasks: int = Field(300, ge=1, le=10_000)
    minutes: float = Field(30, gt=0)
    every_hours: float = Field(24, ge=0)
    quests: bool = True
    navigate: bool = False
    attribute: bool = False

    @property
    def plays_unsolved(self) -> bool:
        """Whether GRPO gets the quests with no known solution. Unaided, it hardly ever wins one."""
        return self.quests and (self.navigate or self.attribute)


class Evolve(Section):
    minutes: float = Field(10, gt=0)
    every_hours: float = Field(0, ge=0)
    schedule: Literal["off", "sequential", "asynchronous"] = "off"
    contrast: float = Field(0.3, ge=0)


class HouseSpec(Section):
    languages: tuple[str, ...] = Field(("en", "de"), min_length=1)

    @field_validator("languages")
    @classmethod
    def _are_known(cls, languages: tuple[str, ...]) -> tuple[str, ...]:
        known = home_assistant_intents.get_languages()
        if others := [language for language in languages if language not in known]:
            raise ValueError(unknown("language", others[0], known))
        return languages


class AgentSpec(Section):
    instructions: str = "Answer the user's request."
    output: OutputKind = "text"
    metric: MetricName | None = None
    labels: tuple[Annotated[str, Field(min_length=1)], ...] | None = Field(None, min_length=1)
    json_schema: ConfigPath | None = Field(None, alias="schema")
    tools: ConfigPath | None = None
    database: ConfigPath | None = None
    max_steps: int = Field(1, ge=1, le=64)
    max_seconds: float = Field(60, gt=0)
    execute: tuple[str, ...] | None = None
    select: bool = False
    write: bool = True
    maintain: bool = True
    attribute: bool = True
    tune_retriever: bool = True  # the name of `encoder` in 0.1.0
    encoder: bool = True
    memories: int = Field(4, ge=0, le=32)
    shortcuts: bool = True
    unsure_below: float = Field(0, ge=0, le=1)
    check_scope: bool = True
    follow_ups: bool = False
    redact: bool = False  # if it is not set, `Config` fills in its own
    max_prompt_tokens: int = Field(1024, ge=32)
    max_output_tokens: int = Field(256, ge=1)
    house: HouseSpec | None = None
    practice: Practice | None = None
    evolve: Evolve = Evolve()
    upstream: Upstream | None = None  # with what it inherits from `[upstream]`

    @property
    def graded_by(self) -> MetricName:
        return self.metric or METRICS[self.output][0]

    @property
    def practising(self) -> Practice:
        return self.practice or Practice()

    @property
    def evolves_every_hours(self) -> float:
        """Rounds are on by default only for labels, where the rules that they find pay."""
        by_default = self.output == "label" and "every_hours" not in self.evolve.model_fields_set
        return 24 if by_default else self.evolve.every_hours

    @property
    def has_encoder(self) -> bool:
        """Whether cycles train one, and tasks may be answered by it."""
        wanted = self.encoder and self.tune_retriever and self.shortcuts
        fits = self.output != "sql" and (self.output != "text" or self.upstream is not None)
        return wanted and fits and self.max_steps == 1 and not self.house

    @property
    def answers_with_calls(self) -> bool:
        return self.output == "tool_call" or self.house is not None

    @property
    def can_practise(self) -> bool:
        acts = self.output == "text" and self.max_steps > 1
        return self.output == "sql" or self.answers_with_calls or acts

    @property
    def confined(self) -> bool:
        """Whether its only tools are those of its environment."""
        return bool(self.practising.environment) and self.max_steps > 1 and not self.toolboxes

    @property
    def toolboxes(self) -> tuple[str, ...]:
        """What the agent may call, each as TOOLBOX or TOOLBOX.TOOL."""
        if self.max_steps == 1:
            return ()
        return self.execute or ((SQLITE,) if self.database else ())

    @model_validator(mode="after")
    def _keys_fit_the_output(self) -> Self:
        for field, output in _BELONGS_TO.items():
            if getattr(self, field) is not None and self.output != output:
                key = field.removeprefix("json_")
                raise ValueError(f'`{key}` needs output = "{output}", not "{self.output}"')
        if self.graded_by not in METRICS[self.output]:
            fitting = " or ".join(f'"{name}"' for name in METRICS[self.output])
            raise ValueError(
                f'metric = "{self.metric}" does not fit output = "{self.output}": use {fitting}'
            )
        if self.output == "tool_call" and self.tools is None:
            raise ValueError('output = "tool_call" needs `tools`, a JSON file that lists them')
        if self.max_steps > 1 and not self.toolboxes and not self.confined:
            raise ValueError(
                "max_steps above 1 needs `execute` or `database`, or `practice.environment`, for "
                "tools to call"
            )
        queries = any(name.partition(".")[0] == SQLITE for name in self.execute or ())
        if queries and not self.database:
            raise ValueError(f'the toolbox "{SQLITE}" needs `database`')
        if self.database and self.output != "sql" and self.execute is not None and not queries:
            raise ValueError(f'`database` needs output = "sql", or "{SQLITE}" in `execute`')
        if self.database and self.output != "sql" and self.max_steps == 1:
            raise ValueError('`database` needs output = "sql", or max_steps above 1')
        if self.house and (self.output != "text" or self.max_steps > 1):
            raise ValueError('`house` needs output = "text" and max_steps = 1')
        if self.practice and not self.can_practise:
            raise ValueError(f"it cannot have `practice`: {TO_PRACTISE}")
        return self


class Setting(Record):
    """What an environment is opened with."""

    environment: str  # the name of its entry point
    options: dict[str, JsonValue] = Field(default_factory=dict)  # the owner's
    folder: Path = Path()  # that paths among the options are relative to
    scratch: Path = Path()  # an empty folder, which is removed afterwards
    database: Path | None = None  # the agent's
    tools: tuple[ToolSpec, ...] = ()  # the agent's
