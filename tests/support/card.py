"""The real model worker, on a pretended GPU. Its layers stay on the CPU.

A folder, named by $PRETENDED_CARD, stands for the card: `total` has its bytes, and each other file
the bytes that a process holds, by its id. Opening the card takes CONTEXT of them.
"""

import os
import sys
from pathlib import Path

import psutil

from habitd.daemon.models.card import GB
from habitd.daemon.models.llama import placement, worker
from habitd.store.errors import HabitError

CONTEXT, LAYER, LAYERS = GB // 4, GB, 3


def held(card):
    """Bytes, by the id of each living process."""
    files = (file for file in card.iterdir() if file.name.isdigit())
    return {int(f.name): int(f.read_text()) for f in files if psutil.pid_exists(int(f.name))}


def free(card):
    return int((card / "total").read_text()) - sum(held(card).values())


def main():
    card, engine = Path(os.environ["PRETENDED_CARD"]), placement.Engine
    own = card / str(os.getpid())

    def video_memory():
        own.write_text(str(CONTEXT))
        return placement.VideoMemory(free(card), int((card / "total").read_text()))

    def load(gguf, context, threads, gpu_layers=0):
        if gpu_layers:
            if min(gpu_layers, LAYERS) * LAYER > free(card):
                raise HabitError("out of memory")
            own.write_text(str(CONTEXT + min(gpu_layers, LAYERS) * LAYER))
        return engine(gguf, context, threads)

    placement.video_memory, placement.Engine = video_memory, load
    placement.ModelSize.of = lambda *_: placement.ModelSize(LAYERS, LAYERS * LAYER, {})
    worker.main(worker.WorkerSettings.model_validate_json(sys.argv[1]))


if __name__ == "__main__":
    main()
