"""Checks what a sender was told against the log, and against the recorded side effects."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from reliability.sender import Sender


def audit(sender: Sender, log: Iterable[dict[str, Any]], orders: list[str]) -> dict[str, int]:
    logged, outputs, promoted = Counter[tuple[str, ...]](), {}, set()
    unpromoted = failed = 0
    for entry in log:
        event, agent = entry["payload"], entry["agent"]
        if "id" in event:
            logged[agent, event["kind"], event["id"]] += 1
        if event.get("promoted"):
            promoted.add((agent, event["adapter"]))
        if event["kind"] == "episode":
            outputs[agent, event["id"]] = event["output"]
            unpromoted += bool(event["adapter"]) and (agent, event["adapter"]) not in promoted
            failed += bool(event["error"])
    owed = {"task": ("task", "episode", "delivery"), "feedback": ("feedback",)}
    lost = sum(
        not all(logged[agent, needed, id] for needed in owed[kind])
        for agent, kind, id in sender.receipted
    )
    twice = sum(n > 1 for key, n in logged.items() if key[1] in ("task", "episode", "feedback"))
    differing = sum(
        any(result != heard[0] or result["output"] != outputs.get(task) for result in heard)
        for task, heard in sender.results.items()
    )
    return {
        "lost": lost,
        "repeated": twice + differing + len(orders) - len(set(orders)),
        "unpromoted": unpromoted,
        "receipts": len(sender.receipted),
        "results_heard_again": sum(len(heard) > 1 for heard in sender.results.values()),
        "side_effects": len(orders),
        "answered_with_an_error": failed,
        "promotions": len(promoted),
    }
