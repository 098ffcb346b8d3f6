"""Reads what Home Assistant's tools return. A result of an unknown shape is never a success."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from habitd.daemon.home.house import CLOCK, ITEMS, LIVE, OFF, ON, intent_of, rows_in, table
from habitd.daemon.outputs.base import Invalid
from habitd.daemon.outputs.json import parse_json
from habitd.store.records import Call, Step


@dataclass(frozen=True)
class Result:
    call: Call
    data: dict[str, Any]
    succeeded: bool
    error: str | None  # the reason, which may be empty
    text: str

    @classmethod
    def of(cls, step: Step) -> "Result":
        text, data = step.result or "", dict[str, Any]()
        with suppress(Invalid):
            data = table(parse_json(text))
        flag = data.get("error") if data.keys() == {"data", "error"} else None
        data = table(data["data"]) if isinstance(flag, bool) else data
        spoken = table(table(data.get("speech")).get("plain")).get("speech")
        if flag or data.get("error") or data.get("response_type") == "error":
            reason = data.get("error_text") or data.get("error") or spoken or ""
            return cls(step.call, data, False, str(reason), text)
        if data.get("success") is False:
            return cls(step.call, data, False, "", text)
        known = flag is False or data.get("success") is True or "response_type" in data
        return cls(step.call, data, known, None, text)

    @property
    def only_reads(self) -> bool:
        return intent_of(self.call) in (LIVE, CLOCK, ITEMS)

    @property
    def is_done(self) -> bool:
        """Some intents list no entity when they succeed. Those that switch always do."""
        lists = intent_of(self.call) in (ON, OFF) and "success" in table(self.data.get("data"))
        reached = self.targets("success") or not (lists or self.targets("failed"))
        return self.succeeded and bool(reached)

    @property
    def payload(self) -> Any:
        """What a tool that reads has found."""
        return self.data.get("result", self.data)

    @property
    def rows(self) -> list[dict[str, Any]]:
        return rows_in(self.payload) if isinstance(self.payload, str) else []

    @property
    def lacks_floor(self) -> bool:
        return bool(re.search("floor does not exist|INVALID_FLOOR", self.error or ""))

    def targets(self, outcome: str) -> list[dict[str, Any]]:
        """The entities that are listed under "success" or "failed"."""
        listed = table(self.data.get("data")).get(outcome)
        found = map(table, listed if isinstance(listed, list) else ())
        return [one for one in found if one.get("name") and one.get("type", "entity") == "entity"]
