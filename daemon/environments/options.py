"""Reading the owner's options for an environment."""

from typing import TypeVar

from pydantic import ValidationError

from habitd.daemon.config.agent import Setting
from habitd.daemon.config.load import explain
from habitd.daemon.config.section import Section
from habitd.store.errors import HabitError

S = TypeVar("S", bound=Section)


def read_options(setting: Setting, kind: type[S]) -> S:
    try:
        return kind.model_validate(setting.options, context={"folder": setting.folder})
    except ValidationError as error:
        raise HabitError(f"practice.options: {explain(error, kind)}") from None
