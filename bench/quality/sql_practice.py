"""From fifty examples: practice and training, against the same training without practice."""

import argparse
import asyncio
import json
import shutil
from functools import partial
from typing import Any

from common.harness import ResultCache, Stream, find_streams, gain
from habitd.store.events import Judged
from habitd.store.folder import Folder
from habitd.store.log import Log

EXAMPLES, MINUTES, TEST_ROWS = 50, 20.0, 300


def measure(options: argparse.Namespace) -> dict[str, float]:
    """Measures the stream `sql`, or else the first that has a database."""
    streams = [stream for stream in find_streams(options.data) if stream.has_database]
    if not streams:
        raise SystemExit(f"{options.data} holds no stream with a database")
    stream = min(streams, key=lambda one: one.folder.name != "sql")
    minutes = options.minutes or MINUTES
    cache = ResultCache(options.out, stream, ("practice", minutes))
    return _compare(stream, cache, minutes, options.test_rows or TEST_ROWS)


def _compare(stream: Stream, cache: ResultCache, minutes: float, rows: int) -> dict[str, float]:
    def learn(command: str) -> Any:
        shutil.rmtree(data := cache.folder / command, ignore_errors=True)
        stream.habitd(data, "import", stream.folder / "train.jsonl", "--limit", EXAMPLES)
        return stream.habitd(data, command, "--minutes", minutes)

    async def overrule(command: str, adapter: str) -> None:
        shutil.rmtree(data := cache.folder / f"{command}-ungated", ignore_errors=True)
        shutil.copytree(cache.folder / command, data)
        counts = dict.fromkeys(("held_out", "tested", "fixed", "broke"), 0)
        verdict = Judged(agent=stream.agent, adapter=adapter, promoted=True, reason="", **counts)
        async with Log.open(Folder(data)) as log:
            await log.append(verdict)

    def score_ungated(command: str, adapter: str) -> list[bool]:
        asyncio.run(overrule(command, adapter))
        return score(f"{command}-ungated")

    def score(command: str) -> list[bool]:
        saved = cache.folder / "scores.jsonl"
        tests = (stream.folder / "test.jsonl", "--limit", rows, "--save", saved)
        stream.habitd(cache.folder / command, "eval", *tests, "--arms", "served")
        return [json.loads(line)["correct"] for line in saved.read_text().splitlines()]

    figures, right, ungated = {}, {}, {}
    for command in ("practice", "train"):
        report = cache.once(f"{command}-cycle", partial(learn, command))
        right[command] = cache.once(f"{command}-{rows}", partial(score, command))
        figures[f"with_{command}"] = sum(right[command]) / len(right[command])
        figures[f"with_{command}_promoted"] = int(report["promoted"])
        ungated[command] = right[command]
        if report["adapter"] and not report["promoted"]:  # so few tasks are held out
            work = partial(score_ungated, command, report["adapter"])
            ungated[command] = cache.once(f"{command}-ungated-{rows}", work)
        figures[f"with_{command}_ungated"] = sum(ungated[command]) / len(ungated[command])
    figures |= gain("ungated_gain", ungated["practice"], ungated["train"])
    return figures | gain("gain", right["practice"], right["train"])
