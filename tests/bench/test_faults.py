import json
import subprocess
import sys
from pathlib import Path

import pytest

BENCH = Path(__file__).parents[2] / "bench"


def run(script, *arguments):
    command = [sys.executable, BENCH / script, "--json", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


@pytest.mark.usefixtures("mosquitto")  # to skip without it
def test_one_kill_of_each_kind_loses_and_repeats_nothing():
    figures = run("faults.py", "--kills", 8, "--seed", 7)
    assert (figures["lost"], figures["repeated"], figures["verify"]) == (0, 0, 1)
    assert min(figures["receipts"], figures["side_effects"]) > 10


@pytest.mark.usefixtures("mosquitto")
def test_a_short_soak_swaps_and_keeps_its_descriptors():
    figures = run("soak.py", "--events", 3000, "--swaps", 10)
    assert figures["swaps_last"] == 10
    assert figures["descriptors_last"] <= figures["descriptors_first"] + 8


@pytest.mark.parametrize(
    ("kinds", "heard", "orders", "found"),
    [
        (["task", "episode", "delivery"], ["x", "x"], ["1"], (0, 0)),
        ([], [], [], (1, 0)),
        (["task"], [], [], (1, 0)),
        (["task", "episode"], [], [], (1, 0)),
        (["task", "episode", "delivery"], ["x", "y"], [], (0, 1)),
        (["task", "episode", "episode", "delivery"], [], [], (0, 1)),
        (["task", "episode", "delivery"], [], ["1", "1"], (0, 1)),
    ],
)
def test_the_audit_sees_each_kind_of_fault(monkeypatch, kinds, heard, orders, found):
    monkeypatch.syspath_prepend(BENCH)
    from reliability.audit import audit
    from reliability.sender import Sender

    sender = Sender(0)
    sender.receipted["a", "task", "1"] = {}
    sender.results["a", "1"] = [{"output": output} for output in heard]
    event = {"id": "1", "output": "x", "adapter": None, "error": None}
    figures = audit(sender, [{"agent": "a", "payload": event | {"kind": k}} for k in kinds], orders)
    assert (figures["lost"], figures["repeated"]) == found
