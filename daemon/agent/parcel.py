"""A job as a folder that can go to another machine, and the receipt that comes back."""

from pathlib import Path
from typing import Literal, TypeVar

from pydantic import JsonValue, ValidationError

from habitd.daemon.agent.forms.json_value import read_json
from habitd.daemon.agent.job import Job
from habitd.store.errors import HabitError
from habitd.store.events import Record

JOB, RESULT = "job.json", "result.json"
MODEL, GGUF, EMBEDDER, PARENT, ADAPTER = "model", "model.gguf", "embedder", "parent", "adapter"

T = TypeVar("T", "Parcel", "Result")


class Parcel(Record):
    """The job's paths are relative to the folder. A model that is not there is fetched by name."""

    format: Literal["habitd-job"] = "habitd-job"
    version: Literal[1] = 1
    id: str
    model: str
    embedder: str
    weights: str  # a digest of the model's
    job: Job


class Result(Record):
    format: Literal["habitd-result"] = "habitd-result"
    version: Literal[1] = 1
    id: str
    weights: str  # of the model that was really trained on
    report: dict[str, JsonValue]


def read(kind: type[T], path: Path) -> T:
    try:
        return kind.model_validate(read_json(path), context={"folder": path.absolute().parent})
    except ValidationError as error:
        first = error.errors()[0]
        raise HabitError(
            f"{path} is damaged, or from a newer habitd: "
            f"{'.'.join(map(str, first['loc'])) or 'it'}: {first['msg']}"
        ) from None
