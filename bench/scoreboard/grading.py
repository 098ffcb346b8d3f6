"""Grades everyone alike: labels, calls and JSON exactly, SQL by its result, and text by chrF."""

from collections.abc import Sequence

from pydantic import JsonValue

from common.harness import Stream
from habitd.daemon.outputs.actions import ActionSpace
from habitd.daemon.outputs.base import Invalid
from habitd.daemon.outputs.metrics import exact_match, metric_for
from habitd.store.outputs import Output
from scoreboard.cells import spec_of


def grade(stream: Stream, outputs: Sequence[JsonValue]) -> list[float]:
    """Each first test row's score, against its best reference. No valid answer scores 0."""
    spec = spec_of(stream).model_copy(update={"metric": None})  # the output's default
    metric = metric_for(spec) if spec.output in ("sql", "text") else exact_match
    format = ActionSpace(spec, ()).format
    listed = stream.rows("references") if (stream.folder / "references.jsonl").exists() else []
    references = {str(row["input"]): row["references"] for row in listed}

    def score(output: JsonValue, row: dict[str, JsonValue]) -> float:
        accepted = [row["expected"], *references.get(str(row["input"]), ())]
        try:
            ours = format.check(Output.of(output))
            return round(max(metric(ours, format.check(Output.of(one))) for one in accepted), 3)
        except Invalid:
            return 0.0

    return [score(*pair) for pair in zip(outputs, stream.rows("test", len(outputs)), strict=True)]
