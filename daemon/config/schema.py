"""The keys of config.toml, their defaults, and the presets."""

import os
import re
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import platformdirs
from paho.mqtt.client import topic_matches_sub
from pydantic import Field, ValidationInfo, field_validator, model_validator

from habitd.daemon.config.agent import SQLITE, AgentSpec
from habitd.daemon.config.endpoint import Upstream, auto_names
from habitd.daemon.config.job import TrainConfig
from habitd.daemon.config.network import (
    HomeAssistant,
    Http,
    MentorSpec,
    Mqtt,
    Remote,
    Token,
    Topic,
    is_loopback,
)
from habitd.daemon.config.section import ConfigPath, Section, beside_config
from habitd.daemon.config.subscription import Subscription
from habitd.daemon.text import unknown

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")  # of an agent, a toolbox or a token


class Preset(StrEnum):
    cpu = "cpu"
    gpu_8gb = "gpu-8gb"
    gpu_24gb = "gpu-24gb"


# The served model shares the card with the trainer, so even the larger card trains in 4 bits.
_TRAIN = {"qlora": True, "rank": 32, "batch": 8, "learning_rate": 2e-4, "passes": 3}
DEFAULTS: dict[str, dict[str, dict[str, Any]]] = {
    Preset.gpu_8gb: {"model": {"base": "Qwen/Qwen3-4B-Instruct-2507"}, "train": _TRAIN},
    Preset.gpu_24gb: {"model": {"base": "Qwen/Qwen3-8B"}, "train": _TRAIN},
}
AUTO_AGENT = {"instructions": "", "metric": "exact"}


def _model_name(name: str, info: ValidationInfo) -> str:
    return str(path) if name and (path := beside_config(Path(name), info)).is_dir() else name


class Model(Section):
    base: str = "ibm-granite/granite-4.0-350m"
    gguf: ConfigPath | None = None
    embedder: str = "Xenova/all-MiniLM-L6-v2"
    encoder: str = "auto"
    entailment: str = "MoritzLaurer/mDeBERTa-v3-base-xnli-multilingual-nli-2mil7"
    threads: int = Field(0, ge=0)
    gpu_layers: Literal["auto"] | Annotated[int, Field(ge=0, le=10_000)] = "auto"
    timeout: float = Field(120, gt=0)

    @field_validator("base", "embedder", "encoder", "entailment")
    @classmethod
    def _folder_or_hub_id(cls, name: str, info: ValidationInfo) -> str:
        return _model_name(name, info)

    @property
    def cores(self) -> int:
        usable = (
            len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        )
        return self.threads or min(usable or 1, 8)  # a small model gains nothing from more


class Train(TrainConfig):
    after_feedback: int = Field(200, ge=0)
    # An owner who has chosen another `after_feedback` gets no earlier cycle unasked.
    first_after: int = Field(
        default_factory=lambda given: 30 * (given["after_feedback"] == 200), ge=0
    )
    every_hours: float = Field(24, ge=0)
    encoder_share: float = Field(default_factory=lambda given: given["retriever_share"], ge=0, lt=1)

    @field_validator("teacher")
    @classmethod
    def _folder_or_hub_id(cls, name: str, info: ValidationInfo) -> str:
        return _model_name(name, info)


class Limits(Section):
    queue: int = Field(100_000, ge=1)
    rate: int = Field(120_000, ge=1)


class Retention(Section):
    days: float = Field(0, ge=0)
    keep_graded: bool = False


class Logging(Section):
    level: Literal["debug", "info", "warning", "error"] = "info"
    text: bool = False


class ToolboxSpec(Section):
    command: tuple[str, ...] | None = Field(None, min_length=1)
    env: dict[str, str] = Field(default_factory=dict)
    folder: ConfigPath = Field(Path(), validate_default=True)
    url: Annotated[str, Field(pattern="^https?://")] | None = None
    headers: dict[str, str] = Field(default_factory=dict)
    topics: tuple[Topic, ...] | None = Field(None, min_length=1)
    reply: Topic | None = None
    description: str = ""
    safe: bool | tuple[str, ...] = False
    timeout: float = Field(30, gt=0)

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if sum(kind is not None for kind in (self.command, self.url, self.topics)) != 1:
            raise ValueError("a toolbox needs just one of `command`, `url` and `topics`")
        kinds = {
            "command": ("env", "folder"),
            "url": ("headers",),
            "topics": ("reply", "description"),
        }
        for kind, keys in kinds.items():
            if getattr(self, kind) is None and (stray := self.model_fields_set & set(keys)):
                raise ValueError(f"`{stray.pop()}` needs `{kind}`")
        return self


class Config(Section):
    data_dir: ConfigPath = Field(default_factory=lambda: platformdirs.user_data_path("habitd"))
    preset: Preset = Preset.cpu
    redact: bool = False
    model: Model = Model()
    remote: Remote | None = None
    upstream: Upstream | None = None
    mqtt: Mqtt = Mqtt()
    http: Http = Http()
    tokens: dict[str, Token] = Field(default_factory=dict)
    home_assistant: HomeAssistant | None = None
    subscriptions: dict[str, Subscription] = Field(default_factory=dict)
    limits: Limits = Limits()
    retention: Retention = Retention()
    log: Logging = Logging()
    train: Train = Train()
    mentor: MentorSpec | None = None
    agents: dict[str, AgentSpec] = Field(default_factory=dict)
    toolboxes: dict[str, ToolboxSpec] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _preset_fills_in(cls, table: Any) -> Any:
        """A key that the config sets itself wins."""
        if isinstance(table, dict):
            for name, defaults in DEFAULTS.get(str(table.get("preset")), {}).items():
                if isinstance(own := table.get(name, {}), dict):
                    table = table | {name: defaults | own}
        return table

    @model_validator(mode="before")
    @classmethod
    def _agents_inherit_upstream(cls, table: Any) -> Any:
        """Also declares the agents that system prompts become. A key goes only to its own URL."""
        if not isinstance(table, dict) or not isinstance(agents := table.get("agents", {}), dict):
            return table
        shared = given if isinstance(given := table.get("upstream"), dict) else {}
        count = most if isinstance(most := shared.get("most_agents"), int) else 0
        made = {}
        for name in auto_names(min(count, 64)):
            own = agents.get(name, {})
            if not isinstance(own, dict) or own.get("upstream") is False or "max_steps" in own:
                raise ValueError(
                    f"agents.{name} takes requests for upstream, so it cannot be local or have "
                    "max_steps: give such a job an agent of its own"
                )
            made[name] = AUTO_AGENT | own

        def inherited(own: Any) -> Any:
            if not isinstance(own, dict) or isinstance(own.get("upstream"), Upstream):
                return own
            if (mine := own.get("upstream", True)) is False or not (shared or mine is not True):
                return own | {"upstream": None}
            if mine is True:
                return own | {"upstream": shared}
            if not isinstance(mine, dict):
                return own
            elsewhere = mine.get("url", shared.get("url")) != shared.get("url")
            kept = {
                k: v for k, v in shared.items() if not (elsewhere and k in ("key_file", "extra"))
            }
            return own | {"upstream": kept | mine}

        return table | {"agents": {name: inherited(own) for name, own in (agents | made).items()}}

    @field_validator("agents", "toolboxes", "tokens")
    @classmethod
    def _names_fit_topics_and_folders(cls, named: dict[str, Any]) -> dict[str, Any]:
        for name in named:
            if not NAME.fullmatch(name):
                raise ValueError(
                    f'"{name}" must be 1 to 64 letters, digits, hyphens or underscores'
                )
        return named

    @field_validator("agents")
    @classmethod
    def _agents_inherit_redact(
        cls, agents: dict[str, AgentSpec], info: ValidationInfo
    ) -> dict[str, AgentSpec]:
        inherited = {"redact": True} if info.data.get("redact") else {}
        return {
            name: spec if "redact" in spec.model_fields_set else spec.model_copy(update=inherited)
            for name, spec in agents.items()
        }

    @model_validator(mode="after")
    def _toolboxes_fit(self) -> Self:
        if SQLITE in self.toolboxes:
            raise ValueError(f'toolboxes: "{SQLITE}" is the name of the built-in one')
        for name, box in self.toolboxes.items():
            if any(topic.startswith(f"{self.mqtt.prefix}/") for topic in box.topics or ()):
                # An agent could give itself tasks and feedback there.
                raise ValueError(f"toolboxes.{name}: no topic may lie under {self.mqtt.prefix}/")
        for name, agent in self.agents.items():
            for used in (entry.partition(".")[0] for entry in agent.execute or ()):
                if used not in (known := [SQLITE, *self.toolboxes]):
                    raise ValueError(f"agents.{name}.execute: {unknown('toolbox', used, known)}")
        return self

    @model_validator(mode="after")
    def _a_judge_has_a_mentor(self) -> Self:
        for name, agent in self.agents.items():
            if agent.metric == "judge" and not self.mentor:
                raise ValueError(
                    f'agents.{name}.metric: "judge" asks your larger model, so it needs a [mentor] '
                    "table, with `url` and `model`"
                )
        return self

    @model_validator(mode="after")
    def _tokens_fit(self) -> Self:
        if not (self.tokens or is_loopback(self.http.listen.rpartition(":")[0])):
            raise ValueError(
                f"http.listen: other machines can reach {self.http.listen}, so it needs a token: "
                "add a [tokens.NAME] table, with `file` and `scopes`"
            )
        for name, token in self.tokens.items():
            for agent in (token.agents or set()) - self.agents.keys():
                raise ValueError(f"tokens.{name}.agents: {unknown('agent', agent, [*self.agents])}")
        return self

    @model_validator(mode="after")
    def _subscriptions_make_no_loop(self) -> Self:
        ours = f"{self.mqtt.prefix}/"
        for name, one in self.subscriptions.items():
            at, answers = f"subscriptions.{name}", one.answer_topic
            if one.agent not in self.agents:
                raise ValueError(f"{at}.agent: {unknown('agent', one.agent, [*self.agents])}")
            if any(topic and topic.startswith(ours) for topic in (one.topic, answers)):
                raise ValueError(f"{at}: no topic may lie under {ours}")
            if any(topic_matches_sub(one.topic, f"{ours}{agent}/task") for agent in self.agents):
                raise ValueError(f"{at}.topic: it would take in habitd's own topics")
            asking = (other for other in self.subscriptions.values() if other.kind == "task")
            if answers and any(topic_matches_sub(other.topic, answers) for other in asking):
                raise ValueError(f"{at}.answer_topic: a subscription would make a task of it")
        return self

    @property
    def served(self) -> str:
        if self.remote:
            return f"{self.remote.model} (remote)"
        return str(self.model.gguf or self.model.base)

    def redacts(self, agent: str) -> bool:
        return self.agents.get(agent, self).redact

    def secret_files(self) -> dict[str, Path]:
        """The files that hold secrets, by their config keys."""
        named = {f"mqtt.{key}": value for key, value in self.mqtt if key.endswith("_file")}
        named |= {f"tokens.{name}.file": token.file for name, token in self.tokens.items()}
        named["mentor.key_file"] = self.mentor and self.mentor.key_file
        named["remote.key_file"] = self.remote and self.remote.key_file
        named["upstream.key_file"] = self.upstream and self.upstream.key_file
        for name, own in self.agents.items():
            if own.upstream and own.upstream.key_file != named["upstream.key_file"]:
                named[f"agents.{name}.upstream.key_file"] = own.upstream.key_file
        return {key: path for key, path in named.items() if path}
