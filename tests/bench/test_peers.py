import argparse
from pathlib import Path

import pytest


def test_the_lead_is_over_the_best_peer_on_the_rows_that_both_answered(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "bench")
    import peers

    def results(text):
        return {"right": [mark == "+" for mark in text], "ms": 1, "minutes": 2}

    theirs = {"neighbour": results("+++++---"), "mem0": results("++-+"), "trl": results("--------")}
    monkeypatch.setattr(peers, "peer", lambda stream, name, options: theirs[name])
    monkeypatch.setattr(peers, "ours", lambda *_: results("++--++++"))
    figures = peers.compare(None, argparse.Namespace(parts=[*theirs, "habitd"]))
    assert figures["habitd"] == 0.75
    assert (figures["over_neighbour"], figures["over_trl"]) == (0.125, 0.75)
    assert (figures["lead"], figures["mem0_rows"]) == (-0.25, 4)
    assert figures["lead_low"] == pytest.approx(figures["over_mem0_low"])
