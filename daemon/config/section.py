"""The base class and the path type of all config tables."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo


def beside_config(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path.cwd())
    if "\0" in str(path) or len(str(path)) > 4000 or any(len(part) > 255 for part in path.parts):
        raise ValueError("is no path: it is too long, or has a NUL")
    try:
        return folder / path.expanduser()
    except RuntimeError:
        raise ValueError(f"no user has the home {path.parts[0]}") from None


ConfigPath = Annotated[Path, AfterValidator(beside_config)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
