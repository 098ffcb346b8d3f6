"""The answer to a decision: its calls, and after their results the next calls or what to say.

All that is said of the house comes from a result, and no model writes any of it.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date

from habitd.daemon.home import templates
from habitd.daemon.home.decision import Decision
from habitd.daemon.home.house import CLOCK, ITEMS, LIVE, SCRIPT, Entity, House, intent_of, table
from habitd.daemon.home.meaning import Problem
from habitd.daemon.home.orders import Order
from habitd.daemon.home.results import Result
from habitd.daemon.home.states import few, number, spoken
from habitd.daemon.home.vocabulary import Vocabulary, has_vocabulary, vocabulary
from habitd.daemon.text import abridged
from habitd.store.outputs import Calls, Output, Text
from habitd.store.records import Call, Step

MOST_CHOICES, MOST_CONFIRMED = 5, 4  # names
QUOTED = 200  # characters of a result


def reply(decision: Decision, house: House, steps: Sequence[Step] = ()) -> Output:
    speaker = Speaker(decision, house, vocabulary(decision.language), [*map(Result.of, steps)])
    return speaker.after_results() if steps else speaker.first()


@dataclass(frozen=True)
class Speaker:
    decision: Decision
    house: House
    language: Vocabulary
    results: Sequence[Result]

    def first(self) -> Output:
        meaning = self.decision.meaning
        calls = [
            *self.decision.taught,
            *(c for one in meaning.orders for c in one.calls(self.house)),
        ]
        if not calls:
            return Text(self._problem(meaning.problem or Problem("other")))
        return Text(self.language.say("unsupported")) if None in calls else _as_calls(calls)

    def after_results(self) -> Output:
        made = [result.call for result in self.results]
        orders, meaning = self.decision.meaning.orders, self.decision.meaning
        if calls := [
            call for one in orders for call in self._next(one) if call and call not in made
        ]:
            return _as_calls(calls)
        acted = [one for one in self.results if not one.only_reads]
        if meaning.done and all(one.is_done and not one.targets("failed") for one in acted):
            return Text(meaning.done)
        sentences = [*self._confirmations(acted), *self._failures(), *self._answers(bool(acted))]
        if meaning.problem and meaning.orders:
            sentences.append(self._problem(meaning.problem))
        if not sentences:
            sentences = [self.language.say("unclear", said=abridged(self.results[-1].text, QUOTED))]
        return Text(" ".join(dict.fromkeys(sentences)))

    def _next(self, order: Order) -> Iterator[Call | None]:
        """A relative change, once the state is known; or a floor's next name, if it was wrong."""
        if order.effect.needs_state:
            rows = [row for result in self.results for row in result.rows]
            yield from (call for one in order.given(rows) for call in one.calls(self.house))
        missing = {one.call.arguments.get("floor") for one in self.results if one.lacks_floor}
        if missing and (floor := next((one for one in order.floors if one not in missing), None)):
            yield from order.on_floor(floor, self.house)

    def _problem(self, problem: Problem) -> str:
        if not has_vocabulary(self.decision.language) and problem.reply in ("other", "unknown"):
            return templates.apology(self.decision.language)
        entities, names = problem.entities, [one.name for one in problem.entities]
        if problem.reply == "which" and not names:
            return self.language.say("which_device")
        names_help = not names[MOST_CHOICES:] and len({*names}) == len(names)
        if problem.reply == "which" and not names_help and len({e.area for e in entities}) > 1:
            return self.language.say("where")
        joint = "or" if problem.reply in ("which", "what") else "and"
        listed = few(names, self.language, joint) if names else problem.said
        return self.language.say(problem.reply, names=listed, said=problem.said)

    def _confirmations(self, acted: Sequence[Result]) -> Iterator[str]:
        done, alike = self.language.table["done"], defaultdict[str, list[str]](list)
        for result in (one for one in acted if one.is_done):
            intent, given = intent_of(result.call), result.call.arguments
            if intent == "HassTimerStatus":
                yield from self._timers(result)
                continue
            reached, addressed = result.targets("success"), self.house.addressed(result.call)
            names = [str(one["name"]) for one in reached] or [one.name for one in addressed]
            domains = [str(one.get("id")).partition(".")[0] for one in reached]
            kinds = [*domains[:1], *(one.domain for one in addressed[:1]), *given]
            keys = [*(f"{intent} {kind}" for kind in kinds), intent]
            keys += ["script"] * result.call.tool.startswith(SCRIPT)
            text = next((done[key] for key in keys if key in done), done["default"])
            values = {key: number(value, self.language) for key, value in given.items()}
            text = text if names or "{names}" not in text else done["default"]
            alike[text.format_map(values | {"names": "\0"})] += names
        for text, names in alike.items():
            names = names or [""]
            many = self.language.say("devices", count=len(names))
            yield text.replace(
                "\0", many if names[MOST_CONFIRMED:] else self.language.listed(names)
            )

    def _failures(self) -> Iterator[str]:
        say = self.language.say
        found_floor = any("floor" in r.call.arguments and not r.lacks_floor for r in self.results)
        for result in self.results:
            given = result.call.arguments
            if failed := [str(one["name"]) for one in result.targets("failed")]:
                yield say("failed", names=few(failed, self.language), reason=say("no_reason"))
            elif result.error is not None and not (result.lacks_floor and found_floor):
                reason, name = self._reason(result.error), given.get("name") or given.get("area")
                yield say("failed" if name else "failed_alone", names=name, reason=reason)
            elif result.error is None and not (result.is_done or result.only_reads):
                yield say("unclear", said=abridged(result.text, QUOTED))

    def _reason(self, error: str) -> str:
        reasons = self.language.table["reasons"].items()
        known = next((text for pattern, text in reasons if re.search(pattern, error)), None)
        plain = abridged(error.partition(" (given ")[0], QUOTED).rstrip(".")
        return str(known or plain or self.language.say("no_reason"))

    def _answers(self, acted: bool) -> Iterator[str]:
        orders = self.decision.meaning.orders
        asked = {tag for order in orders for tag in order.asked}
        rows = {Entity.of(row): row for result in self.results for row in result.rows}
        readings = [one for one in orders if one.effect.intent == LIVE or one.effect.needs_state]
        for order in readings:
            found = [row for entity, row in rows.items() if entity in order.entities]
            if order.effect.needs_state and order.given(found):
                found = [row for row in found if row.get("state") == "unavailable"]
            if found:
                yield spoken(found, order.asked, self.language)
        if rows and not readings and not acted:
            yield spoken([*rows.values()], asked, self.language)
        for result in (one for one in self.results if one.error is None):
            if intent_of(result.call) == CLOCK:
                yield from self._clock(result, asked)
            elif intent_of(result.call) == ITEMS:
                yield from self._items(result)

    def _clock(self, result: Result, asked: set[str]) -> Iterator[str]:
        now, say = table(result.payload), self.language.say
        if ("date" not in asked or "time" in asked) and "time" in now:
            yield say("time", time=str(now["time"])[:5])
        with suppress(ValueError):
            if "date" in asked:
                day = date.fromisoformat(str(now.get("date")))
                weekday = say("weekdays").split()[day.weekday()]
                month = say("months").split()[day.month - 1]
                yield say("date", weekday=weekday, day=day.day, month=month, year=day.year)

    def _items(self, result: Result) -> Iterator[str]:
        listed = table(result.payload).get("items", result.payload)
        if isinstance(listed, list):
            items = [str(table(item).get("summary")) for item in listed]
            name = result.call.arguments.get("todo_list")
            said = self.language.listed(items) if items else ""
            yield self.language.say("items" if items else "no_items", names=name, items=said)

    def _timers(self, result: Result) -> Iterator[str]:
        say, timers = self.language.say, table(result.data.get("speech_slots")).get("timers")
        for timer in map(table, timers if isinstance(timers, list) else ()):
            units = [u for u in ("hours", "minutes", "seconds") if timer.get(f"{u}_left")]
            left = [say(unit, count=timer[f"{unit}_left"]) for unit in units]
            if left:
                yield say("timer", left=self.language.listed(left))
        if timers == []:
            yield say("no_timer")


def _as_calls(calls: Sequence[Call | None]) -> Calls:
    return Calls((*{call.model_dump_json(): call for call in calls if call}.values(),))
