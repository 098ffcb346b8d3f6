"""The plain look-up: the answer that the nearest examples vote for, by a softmax over cosines."""

import time
from collections import Counter

from baselines.encoders import Retriever, body_for
from baselines.workload import Answers, Workload, singly

NEIGHBOURS, TEMPERATURE = 32, 0.05


def answer(workload: Workload) -> Answers:
    body, start = body_for(workload.inputs), time.monotonic()
    retriever = Retriever(body, workload.inputs)
    seconds = time.monotonic() - start

    def look_up(text: str) -> object:
        rows, cosines_N = retriever.nearest(text, NEIGHBOURS)
        votes = Counter()
        for row, weight in zip(rows, (cosines_N / TEMPERATURE).softmax(0).tolist(), strict=True):
            votes[workload.expected[row]] += weight
        return votes.most_common(1)[0][0].value

    outputs, ms = singly(look_up, workload.asked)
    return Answers(outputs=outputs, ms=ms, seconds=seconds)
