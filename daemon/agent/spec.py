"""What the owner says about an agent: the `[agents.NAME]` table."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo, model_validator


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path.cwd())
    return folder / path.expanduser()


ConfigPath = Annotated[Path, AfterValidator(_beside_config)]

_BELONGS_TO = {"labels": "label", "json_schema": "json", "tools": "tool_call", "database": "sql"}


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class AgentSpec(Section):
    instructions: str = "Answer the user's request."
    output: Literal["text", "label", "json", "tool_call", "sql"] = "text"
    labels: tuple[Annotated[str, Field(min_length=1)], ...] | None = Field(None, min_length=1)
    json_schema: ConfigPath | None = Field(None, alias="schema")
    tools: ConfigPath | None = None
    database: ConfigPath | None = None
    memories: int = Field(4, ge=0, le=32)
    shortcuts: bool = True
    max_prompt_tokens: int = Field(1024, ge=32)
    max_output_tokens: int = Field(256, ge=1)

    @model_validator(mode="after")
    def _keys_fit_the_output(self) -> Self:
        for field, output in _BELONGS_TO.items():
            if getattr(self, field) is not None and self.output != output:
                key = field.removeprefix("json_")
                raise ValueError(f'`{key}` needs output = "{output}", not "{self.output}"')
        if self.output == "tool_call" and self.tools is None:
            raise ValueError('output = "tool_call" needs `tools`, a JSON file that lists them')
        return self
