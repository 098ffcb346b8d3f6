"""An OpenAI-compatible server, and the `[upstream]` table."""

from typing import Annotated, Literal, Self

from pydantic import Field, JsonValue, model_validator

from habitd.daemon.config import secret
from habitd.daemon.config.section import ConfigPath, Section


class Endpoint(Section):
    url: Annotated[str, Field(pattern=r"^https?://[^\s/]")]
    model: Annotated[str, Field(min_length=1)]
    key_file: ConfigPath | None = None
    extra: dict[str, JsonValue] = Field(default_factory=dict)  # added to each request

    @property
    def removed(self) -> set[str]:
        """The keys that `extra` takes out of each request, with `{}` since TOML has no null."""
        return {key for key, value in self.extra.items() if value is None or value == {}}

    def at(self, path: str) -> str:
        return f"{self.url.rstrip('/')}/{path}"

    def authorization(self, table: str) -> dict[str, str]:
        if not self.key_file:
            return {}
        return {"authorization": f"Bearer {secret.read_token(self.key_file, f'{table}.key_file')}"}


class Upstream(Endpoint):
    max_error: float = Field(0.05, gt=0, le=0.5)
    confidence: float = Field(0.95, ge=0.5, lt=1)
    audit_share: float = Field(0.04, gt=0, le=1)
    timeout: float = Field(60, gt=0)
    on_failure: Literal["local", "refuse"] = "local"
    max_prompt_tokens: int = Field(8192, ge=32)
    max_output_tokens: int = Field(4096, ge=1)
    input_price: float = Field(0, ge=0)  # of a million tokens
    output_price: float = Field(0, ge=0)
    daily_budget: float | None = Field(None, ge=0)
    daily_requests: int | None = Field(None, ge=0)
    most_agents: int = Field(0, ge=0, le=64)
    mentor: bool = True

    @model_validator(mode="after")
    def _budget_can_be_counted(self) -> Self:
        if self.daily_budget is not None and not (self.input_price or self.output_price):
            raise ValueError("`daily_budget` needs `input_price` or `output_price`")
        return self


class Allowance(Section):
    """What is left of a day's budget, and the prices. None is no limit."""

    requests: int | None
    money: float | None
    input_price: float
    output_price: float


def auto_names(count: int) -> list[str]:
    """Of the agents that system prompts become."""
    return [f"auto-{number + 1}" for number in range(count)]
