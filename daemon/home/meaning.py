"""What a sentence asks of a house: orders, or the reason why there are none."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from habitd.daemon.home.actions import RUN_BY_NAME, SWITCH_ON, TOGGLE, VACUUM, Action, Effect
from habitd.daemon.home.clauses import Clause
from habitd.daemon.home.entrances import is_plain, opens
from habitd.daemon.home.house import CLOCK, OFF, ON, Entity, House
from habitd.daemon.home.names import Names
from habitd.daemon.home.orders import READ, Order
from habitd.daemon.home.references import References
from habitd.daemon.home.targets import Finder, Found
from habitd.daemon.home.words import ATTRIBUTES, Word, as_said

_STATELESS = RUN_BY_NAME | {"button", "input_button"}
_SENSORS = ("sensor", "binary_sensor", "weather")
_ON_FLOORS = ("light", "fan", "media_player", "cover")
_ASKS = ("which", "guess")  # replies that hold the other orders back
_COMFORT = {"warmer": "#heating", "cooler": "#fan"}  # to switch on where there is no thermostat
_SWITCHES = (ON, OFF, TOGGLE)
_OPENED = ("cover", "lock", "valve", "binary_sensor")
_OPENS = ("open", "close", "lock", "unlock")


@dataclass(frozen=True)
class Problem:
    """Why a clause gave no order. `reply` is a key of the language's replies."""

    reply: str
    entities: tuple[Entity, ...] = ()
    said: str = ""


@dataclass(frozen=True)
class Meaning:
    orders: tuple[Order, ...] = ()
    problem: Problem | None = None
    literal: bool = False  # it says outright what to do, and with which devices by their own names
    held: tuple[Order, ...] = ()  # until the problem's question is answered
    done: str | None = None  # what to say after success, in a language with no replies of its own


@dataclass
class Interpreter:
    """`topic` are the entities of the turn before, which "it" may stand for."""

    house: House
    names: Names
    topic: tuple[Entity, ...] = ()
    _by_name: list[bool] = field(default_factory=list)

    @property
    def _references(self) -> References:
        return References(self.house, self.names, self.topic)

    def meaning(self, clauses: Sequence[Clause]) -> Meaning:
        if problem := _objection(clauses):
            return Meaning(problem=problem)
        moods = {clause.mood for clause in clauses}
        heeded = (
            {"command", "question"} if moods & {"command", "question"} else {"hint", "fragment"}
        )
        if "hint" in moods:
            heeded -= {"fragment"}
        self._by_name = []
        places = (at for at, clause in enumerate(clauses) if clause.mood in heeded)
        results = [result for at in places for result in self._results(clauses, at)]
        orders = [result for result in results if isinstance(result, Order)]
        problems = [result for result in results if isinstance(result, Problem)]
        spared = {one for at in range(len(clauses)) for one in self._references.spared(clauses, at)}
        orders = [*_without(orders, spared)]
        if any(clause.mood == "exception" for clause in clauses) and not spared:
            return Meaning(problem=Problem("unknown", said=as_said(clauses[-1].words[1:])))
        if orders and not any(problem.reply in _ASKS for problem in problems):
            told = next((one for one in problems if one.reply != "other"), None)
            return Meaning((*orders,), told, bool(self._by_name) and all(self._by_name))
        named = any(
            clause.names_something
            for clause in clauses
            if clause.mood == "negated" and clause.action
        )
        problems.sort(key=lambda problem: (problem.reply not in _ASKS, problem.reply == "other"))
        problem = problems[0] if problems else Problem("nothing" if named else "other")
        return Meaning(problem=problem, held=(*orders,))

    def _results(self, clauses: Sequence[Clause], at: int) -> Iterator[Order | Problem]:
        clause = clauses[at]
        if clause.mood == "fragment":
            yield self._bare(clauses, at)
        elif clause.mood == "question":
            yield self._question(clauses, at)
        elif clause.names_something or not _only_announces(clauses, at):
            yield from self._command(clauses, at)

    def _command(self, clauses: Sequence[Clause], at: int) -> Iterator[Order | Problem]:
        clause, action = clauses[at], clauses[at].action
        able = {one for one in self.house.entities if action.effect(one.domain)}
        if cleaning := self._cleaning(clause, able):
            yield cleaning
            return
        found = self._references.find(clauses, at, able)
        if found.doubt in ("unknown", "unable") and clause.mood == "hint" and action.has(*_COMFORT):
            kind = _COMFORT["warmer" if action.has("warmer") else "cooler"]
            able = {one for one in self.house.entities if kind in self.names.features[one]}
            action, places = SWITCH_ON, [word for word in clause.words if word.areas]
            found = Finder(self.names, able).find(places) if places else found
        found = _locks_first(found, action)
        if effect := _for_the_playing(clause, found):
            yield Order(effect)
        elif _is_an_aside(clause, found, alone=not clauses[1:]):
            yield Problem("other")
        elif found.doubt:
            yield _problem(found, clause)
        elif problem := self._before_opening(clause, found.entities):
            yield problem
        else:
            self._by_name.append(found.by_name and clause.mood == "command")
            yield from self._orders(action, found)

    def _before_opening(self, clause: Clause, entities: Sequence[Entity]) -> Problem | None:
        """The question to ask first, if the clause would open an entrance and is in any doubt."""
        for entity in entities:
            effect = clause.action.effect(entity.domain)
            if not (effect and opens(effect.intent, entity, self.names)):
                continue
            if entities[1:]:
                return Problem("which", (*entities,))
            if not is_plain(clause, entity, self.names):
                intent = OFF if entity.domain == "lock" else ON
                said = self.names.language.command(intent, entity.domain, entity.name)
                return Problem("guess", (entity,), said or "")
        return None

    def _orders(self, action: Action, found: Found) -> Iterator[Order | Problem]:
        floors = self._floors(found.floor) if found.entities[1:] else ()
        for domain in dict.fromkeys(one.domain for one in found.entities):
            alike = tuple(one for one in found.entities if one.domain == domain)
            if floors and domain not in _ON_FLOORS:
                yield Problem("which", alike)
            elif effect := action.effect(domain):
                unplaced = floors and effect.needs_state
                yield Problem("where") if unplaced else Order(effect, alike, floors)

    def _cleaning(self, clause: Clause, able: set[Entity]) -> Order | None:
        """A vacuum's order to clean an area, which is not where to find the vacuum."""
        effect, areas = clause.action.effect("vacuum"), [w.areas for w in clause.words if w.areas]
        vacuums = [one for one in able if one.domain == "vacuum"]
        spoken_of = clause.action.has("clean") or any(
            word.has("vacuum") or {*word.entities} & {*vacuums} for word in clause.words
        )
        if not (effect and effect.intent == VACUUM and areas and vacuums and spoken_of):
            return None
        if not clause.action.has("clean") and any(one.area in areas[0] for one in vacuums):
            return None
        return Order(Effect("HassVacuumCleanArea", {"area": min(areas[0])}))

    def _question(self, clauses: Sequence[Clause], at: int) -> Order | Problem:
        clause = clauses[at]
        tags = frozenset(tag for word in clause.words for tag in word.tags)
        if tags & {"time", "date"} and not clause.names_something:
            elsewhere = clause.unknown or clause.action.number is not None
            return Problem("other") if elsewhere else Order(Effect(CLOCK), asked=tags)
        able = {one for one in self.house.entities if one.domain not in _STATELESS}
        states = clause.action
        if states.has(*_OPENS):
            able = {one for one in able if one.domain in _OPENED}
        elif "title" in tags and not states:
            able = {one for one in able if one.domain not in _SENSORS}
        if not (clause.names_something or tags & {"pronoun", "title"} or _attributes(clause)):
            return Problem("other")
        if "title" in tags and all(word.areas for word in clause.words if word.names_something):
            able = {one for one in able if one.domain == "media_player"}
        found = _locks_first(self._references.find(clauses, at, able), states)
        if found.doubt in ("unknown", "unable") or len(clause.unknown) > (
            2 if found.by_name else 1
        ):
            asks_state = found.doubt == "unknown" and states and len(found.said.split()) <= 3
            return _problem(found, clause) if asks_state else Problem("other")
        self._by_name.append(found.by_name)
        return Order(READ, found.entities, asked=tags)

    def _bare(self, clauses: Sequence[Clause], at: int) -> Order | Problem:
        """Words with no action run a scene or a script, or ask for a sensor's value."""
        clause = clauses[at]
        if clause.has("time", "date") and not (clause.names_something or clause.has("want")):
            return self._question(clauses, at)
        if not (clause.names_something or _attributes(clause)):
            return Problem("other")
        found = self._references.find(clauses, at, {*self.house.entities})
        domains = {one.domain for one in found.entities}
        alone = all(one.mood == "fragment" for one in clauses) and not clause.unknown
        if found.doubt in ("unknown", "unable") or not found.entities:
            return Problem("other")
        if domains <= RUN_BY_NAME and not found.doubt:
            return Order(Effect(ON), found.entities) if not clause.unknown else Problem("other")
        if alone and (domains & {*_SENSORS} or _attributes(clause)):
            return self._question(clauses, at)
        if alone and clause.has("want", "please"):
            return next(self._command([replace(clause, action=SWITCH_ON)], 0))
        few = len(found.entities) <= 2 and len(clause.unknown) <= 2
        return Problem("what", found.entities) if few else Problem("other")

    def _floors(self, said: Word | None) -> tuple[str, ...]:
        if not said:
            return ()
        names: list[str] = self.names.language.table["floors"][said.value("floor")]["names"]
        likely = [(self.house.floor or "").casefold(), said.said.casefold()]
        return (*sorted(names, key=lambda name: [name.casefold() != one for one in likely]),)


def _objection(clauses: Sequence[Clause]) -> Problem | None:
    """Finds a sentence that is about something else, or that asks for something later on."""
    if any(clause.has("other") for clause in clauses):
        return Problem("other")
    if clauses[1:] and clauses[-1].has("cancel") and not clauses[-1].names_something:
        return Problem("nothing")
    if clauses and clauses[-1].words[-1].has("denial", "negation"):
        return Problem("nothing")
    commands = [clause for clause in clauses if clause.mood == "command"]
    for clause, action in ((one, one.action) for one in commands):
        at_an_hour = action.number is not None and not (action.unit or action.absolute)
        moves = clause.has("by") and action.has("open", "close")
        if at_an_hour and (moves or action.has("on", "off", "lock", "unlock", "start")):
            return Problem("later")
    if any(clause.has("later") for clause in clauses):
        return Problem("later" if any(one.names_something for one in commands) else "other")
    return None


def _locks_first(found: Found, action: Action) -> Found:
    """A garage door is among "the doors", but not among those that are locked."""
    locks = tuple(one for one in found.entities if one.domain == "lock")
    if not (locks and action.has("lock", "unlock")):
        return found
    return replace(found, entities=locks, doubt=found.doubt if locks[1:] else None)


def _for_the_playing(clause: Clause, found: Found) -> Effect | None:
    """Where any player may be meant, Home Assistant takes the one that is playing."""
    effect = clause.action.effect("media_player")
    if found.doubt != "which" or any(one.domain != "media_player" for one in found.entities):
        return None
    unspecific = not found.entities and clause.action.number is not None
    return effect if effect and effect.intent not in _SWITCHES and not unspecific else None


def _is_an_aside(clause: Clause, found: Found, *, alone: bool) -> bool:
    """Whether a hint, or a clause with no verb and with unknown words, is no command after all."""
    if clause.mood == "hint":
        return clause.has("outside") or found.doubt not in (None, "which")
    if not clause.unknown or clause.has("verb", "want") or not Action.of(clause.words):
        return False
    if clause.names_something and all(w.areas for w in clause.words if w.names_something):
        return True
    return len(clause.unknown) > 1 + found.by_name or bool(found.doubt and not alone)


def _only_announces(clauses: Sequence[Clause], at: int) -> bool:
    """Whether the clause is the "turn off" of "turn off, um, the fan"."""
    after = clauses[at + 1 : at + 2]
    return bool(after) and after[0].action == clauses[at].action and not clauses[at].unknown


def _attributes(clause: Clause) -> bool:
    return any(word.features & ATTRIBUTES for word in clause.words)


def _problem(found: Found, clause: Clause) -> Problem:
    switches = clause.action.has("on", "off", "start", "stop", *_OPENS) and len(found.said) < 30
    if found.doubt == "unknown" and found.said and (switches or clause.names_something):
        return Problem("unknown", said=found.said)
    if found.doubt in ("which", "unable") and len(clause.unknown) <= (found.doubt == "which"):
        return Problem(found.doubt, found.entities)
    return Problem("other")


def _without(orders: Sequence[Order], spared: set[Entity]) -> Iterator[Order]:
    for order in orders:
        kept = tuple(one for one in order.entities if one not in spared)
        if kept == order.entities or (kept and not order.floors):
            yield replace(order, entities=kept)
