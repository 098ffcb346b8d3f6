"""The base model with habitd's system prompt and grammar, after the nearest examples as turns."""

import time
from statistics import fmean

from baselines.encoders import Retriever, body_for
from baselines.serving import Server
from baselines.workload import Answers, Workload, singly
from habitd.daemon.models.base import Prompt

MOST_EXAMPLES = 8
MOST_TOKENS = 1024  # of examples; the system prompt and the question come on top


def answer(workload: Workload) -> Answers:
    server, body, start = Server(workload), body_for(workload.inputs), time.monotonic()
    retriever = Retriever(body, workload.inputs)
    seconds = time.monotonic() - start

    def prompt(text: str) -> Prompt:
        turns, room = [], MOST_TOKENS
        for row in retriever.nearest(text, MOST_EXAMPLES)[0]:
            turn = (workload.inputs[row], server.written[row])
            if (size := server.template.count_turn(turn)) <= room:
                turns.insert(0, turn)  # the best goes last
                room -= size
        return Prompt(server.system, tuple(turns), text)

    prompts, retrieving = singly(prompt, workload.asked)
    outputs, decoding = server.answer(prompts)
    ms = [sum(pair) for pair in zip(retrieving, decoding, strict=True)]
    shown = round(fmean(len(one.turns) for one in prompts), 1)
    return Answers(outputs=outputs, ms=ms, seconds=seconds, details={"shown": shown})
