"""`python -m tests.formats.make` writes a new format's fixture. A kept one is never made again."""

import asyncio
import json
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from habitd.daemon.agent.payloads import ForgetIn, TaskIn
from habitd.daemon.config.schema import Config
from habitd.daemon.learning.jobs import TrainJob
from habitd.daemon.models import download as weights
from habitd.daemon.server.app import Core
from habitd.daemon.tasks import curation
from habitd.store.events import Audited, Compared, Delivered, Imported, Reply, Routed
from habitd.store.migrations import FORMAT
from tests.support import tiny_encoder
from tests.support.driving import (
    add,
    ask,
    edit_memory,
    evolve,
    grade,
    practise,
    review,
    run,
    teach,
    train,
)
from tests.support.scripted import Models

HERE = Path(__file__).parent


def open_core(data, models):
    with closing(sqlite3.connect(shop := data.with_name("shop.sqlite"))) as db:
        db.executescript("CREATE TABLE IF NOT EXISTS stock AS SELECT 'nuts' AS item, 3 AS amount")
    clerk = {"output": "sql", "database": shop, "max_steps": 2, "practice": {"tasks": 3}}
    (tools := data.with_name("tools.json")).write_text(json.dumps(tiny_encoder.TOOLS))
    home = {"output": "tool_call", "tools": tools, "write": False}
    config = Config.model_validate(
        {"data_dir": data, "agents": {"a": {}, "clerk": clerk, "home": home}}
    )
    return Core.open(config, models.load, models.trainer)


async def fill(core, models):
    await core.log.append(Imported(agent="former", id="renamed", input="hello?", expected="hi"))
    await core.renamer.agent("former", "a")
    await core.eraser.forget("a", ForgetIn(id="renamed", confirm=True))
    questions = [f"question {n}?" for n in range(40)]
    await teach(core, dict.fromkeys(questions, "yes"))
    await edit_memory(core, await add(core, "Be polite to Zoë."), "pin")
    await add(core, "Always sign with a name.")
    await add(core, "Never sign with a name.")
    await add(core, "If it is over 500 euros, never write 'cheap'.")
    await ask(core, "where is the key?", id="kept", subject="owner")
    await grade(core, "kept", expected="under the mat", comment="keys lie under mats")
    await ask(core, "a private matter", id="erased", subject="guest")
    await ask(core, "where is the key?", id="undone")
    await grade(core, "undone", expected="in the car", comment="look in the car")
    await curation.withdraw_feedback(core.agents["a"], core.log, core.reader, "undone")
    await review(core, replays=2)
    await evolve(core)
    await train(core)
    models.teaches = "no"
    await teach(core, dict.fromkeys(questions, "no"))
    await train(core)
    await core.scheduler.roll_back(core.agents["a"])
    models.policy.says = ["SELECT amount FROM stock"]
    await ask(core, "how many nuts?", "clerk", id="stepped")
    await practise(core, "clerk")
    await teach(core, tiny_encoder.CALLS, "home")
    await run(core, TrainJob(quick=True), "home")
    await relay(core)
    await core.intake.task(core.agents["a"], TaskIn(id="sent", input="hi"), Reply()).durable
    await core.workers.finished("a", "sent")
    await core.log.append(Delivered(agent="a", id="sent"))
    await core.eraser.forget(None, ForgetIn(subject="guest", confirm=True))
    await core.workers.stop(9)
    await core.intake.task(core.agents["a"], TaskIn(id="waiting", input="and now?")).durable


async def relay(core):
    """The events of a local answer that upstream audited."""
    await ask(core, "go darken hall now", "home", id="audited")
    usage = {"prompt_tokens": 9, "output_tokens": 2, "seconds": 1, "cost": 0.5}
    await core.log.append(
        Routed(agent="home", upstream="big", way="audit", prompt="", **usage),
        Compared(agent="home", setup="one", score=0.9, loss=1, weight=1, audit=True),
        Audited(agent="home", id="audited", output=tiny_encoder.call("lamp", room="hall")),
    )


async def main():
    weights.weights, models = Path, Models()
    with tempfile.TemporaryDirectory() as root:
        tiny_encoder.attach(models, Path(root, "bert"))
        async with open_core(data := Path(root, "data"), models) as core:
            await fill(core, models)
            await core.log.checkpoint()
        transient = shutil.ignore_patterns("lock", "sandboxes", "log.sqlite-*")
        shutil.copytree(data, HERE / str(FORMAT), ignore=transient)


if __name__ == "__main__":
    asyncio.run(main())
