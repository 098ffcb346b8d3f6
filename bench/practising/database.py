"""From fifty examples: practice and training, against the same training without practice."""

import json
import shutil
from functools import partial
from typing import Any

from harness import Parts, Stream, gain

EXAMPLES = 50


def measure(stream: Stream, parts: Parts, minutes: float, test_rows: int) -> dict[str, float]:
    def learn(command: str) -> Any:
        shutil.rmtree(data := parts.folder / command, ignore_errors=True)
        stream.habitd(data, "import", stream.folder / "train.jsonl", "--limit", EXAMPLES)
        return stream.habitd(data, command, "--minutes", minutes)

    def score(command: str) -> list[bool]:
        saved = parts.folder / "scores.jsonl"
        rows = (stream.folder / "test.jsonl", "--limit", test_rows, "--save", saved)
        stream.habitd(parts.folder / command, "eval", *rows, "--arms", "served")
        return [json.loads(line)["correct"] for line in saved.read_text().splitlines()]

    figures, right = {}, {}
    for command in ("practice", "train"):
        report = parts.once(f"{command}-cycle", partial(learn, command))
        right[command] = parts.once(f"{command}-{test_rows}", partial(score, command))
        figures[f"with_{command}"] = sum(right[command]) / len(right[command])
        figures[f"with_{command}_promoted"] = int(report["promoted"])
    return figures | gain("sql_gain", right["practice"], right["train"])
