"""Says what its adapter says, orders what it is asked to, and otherwise never repeats itself."""

import asyncio
import re
import sys
import time
import uuid

from habitd.daemon.models.llama.worker import WorkerReply, WorkerRequest
from tests.support.scripted import Model


def script(prompt):
    last = prompt.rpartition("<s>user:")[2]
    if pause := re.search(r"wait ([\d.]+) s</s>", last):
        time.sleep(float(pause[1]))
    if ordered := re.search(r"order (\S+) now</s>", last):
        return [f'CALL order {{"item": "{ordered[1]}"}}']
    return None


async def main():
    print(WorkerReply().model_dump_json(), flush=True)
    for line in sys.stdin.buffer:
        generations = []
        for request in WorkerRequest.model_validate_json(line).generate:
            model = Model()
            model.script, model.says = script, [uuid.uuid4().hex[:12]]
            generations.append(await model.answer(request))
        print(WorkerReply(generations=generations, prepared=True).model_dump_json(), flush=True)


if __name__ == "__main__":
    asyncio.run(main())
