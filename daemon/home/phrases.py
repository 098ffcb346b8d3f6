"""What the owner's corrections teach beyond their own sentences: nicknames, verbs and routines."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from rapidfuzz import fuzz

from habitd.daemon.home.actions import Action
from habitd.daemon.home.clauses import Clause, clauses
from habitd.daemon.home.entrances import opens
from habitd.daemon.home.house import LIVE, OFF, ON, House, intent_of
from habitd.daemon.home.meaning import Interpreter, Meaning
from habitd.daemon.home.names import CLOSE_NAME, Names, Nickname, names_of
from habitd.daemon.home.vocabulary import Phrase, Vocabulary, sound, vocabulary
from habitd.daemon.home.words import Word, as_said, tagged
from habitd.store.records import Call

MOST_OTHER_WORDS = 2  # in a rewording of a routine
STEM = 6  # letters
SAME, ALIKE = 0.75, 0.55  # cosines, from which a sentence is a routine's, and may be

_VETOES = ("negation", "denial", "other", "report", "later")  # unless the routine has them too
_OPPOSITE = {"on": "off", "off": "on", "up": "down", "down": "up", "open": "close", "close": "open"}
_IDLE = ("article", "place", "joint", "mark", "pronoun", "to")
_VERBS = {ON: "on", OFF: "off"}


@dataclass(frozen=True)
class Taught:
    """A verified answer whose calls this house can make."""

    memory: str
    sentence: str
    calls: tuple[Call, ...]
    similarity: float = 0.0  # of its sentence to the one at hand


@dataclass(frozen=True)
class Routine:
    taught: Taught
    keywords: tuple[str, ...]
    action: Action
    asks: bool  # its sentence is a question
    opens: bool  # an entrance, which needs the very `content` of its sentence, or a yes
    content: frozenset[Phrase]


@dataclass
class Phrasebook:
    """Learns from the oldest lesson to the newest, so that the newest prevails."""

    house: House
    language: Vocabulary
    nicknames: list[Nickname] = field(default_factory=list)
    verbs: dict[str, Word] = field(default_factory=dict)
    routines: list[Routine] = field(default_factory=list)

    @classmethod
    def of(cls, house: House, lessons: Iterable[tuple[Taught, Vocabulary]]) -> "Phrasebook":
        """Each lesson is read in its own language, and holds in all."""
        book = cls(house, vocabulary("en"))
        for taught, language in lessons:
            replace(book, language=language)._learn(taught)
        return book

    @property
    def names(self) -> Names:
        return names_of(self.house.entities, self.language, (*self.nicknames,))

    def words(self, text: str) -> list[Word]:
        found = tagged(text, self.names)
        return [self.verbs.get(word.spelling[0], word) if word.unknown else word for word in found]

    def routine(self, said: Sequence[Clause], meaning: Meaning) -> tuple[Taught, bool] | None:
        """The routine that a sentence rewords, and whether that is sure."""
        words = [w for one in said for w in one.words if not (w.entities and meaning.literal)]
        best: tuple[tuple[bool, float], Taught] | None = None
        for routine in self.routines:
            score = self._score(routine, said, words, meaning)
            if score and (not best or score >= best[0]):
                best = score, routine.taught
        return (best[1], best[0][0]) if best else None

    def _score(
        self, routine: Routine, said: Sequence[Clause], words: Sequence[Word], meaning: Meaning
    ) -> tuple[bool, float] | None:
        """Whether the routine is surely meant, and how well it fits. None if it is not meant."""
        cues = [word for word in words if word.spelling[-1] in routine.keywords]
        heard = (*self._keywords(words), *(word.spelling[-1] for word in cues))
        similarity = routine.taught.similarity
        shared = [one for one in routine.keywords if any(_alike(one, word) for word in heard)]
        others = [one for one in heard if not any(_alike(one, word) for word in routine.keywords)]
        share = len(shared) / max(len(routine.keywords), 1)
        action = Action.without_hints(words)
        vetoes = [word for word in words if word.has(*_VETOES) or _is_a_device(word, action)]
        if any(one in others for one in self._keywords(vetoes)) or _asks(said) > routine.asks:
            return None
        if action and action != routine.action and _opposes(action, routine, meaning):
            return None
        if cues and not self._keywords(cues) and others:  # its words are too common to tell
            return None
        sure = not routine.opens or _content(words) == routine.content
        if share == 1 and len(others) <= (0 if meaning.orders else MOST_OTHER_WORDS):
            return sure, 2 + len(shared) + similarity
        if meaning.orders:
            return None
        telling = any(not self.names.concepts((one,)) or share > 0.5 for one in shared)
        if telling and share >= 1 / 3 and len(others) <= MOST_OTHER_WORDS:
            return sure, share + similarity
        return (sure and similarity >= SAME, similarity) if similarity >= ALIKE else None

    def _keywords(self, words: Iterable[Word]) -> tuple[str, ...]:
        kept = (w for w in words if w.unknown or w.features or w.entities or w.has(*_VETOES))
        return tuple(part for word in kept for part in self.language.phrase(word.said))

    def _opens(self, call: Call) -> bool:
        return any(opens(intent_of(call), one, self.names) for one in self.house.addressed(call))

    def _learn(self, taught: Taught) -> None:
        plain = names_of(self.house.entities, self.language)
        said = clauses(words := tagged(taught.sentence, plain))
        meaning = Interpreter(self.house, plain).meaning(said)
        own = [call for order in meaning.orders for call in order.calls(self.house) if call]
        if same_effect(own, taught.calls, self.house):
            return
        unknown, intents = [w for w in words if w.unknown], {*map(intent_of, taught.calls)}
        targets = self.house.addressed_by(taught.calls)
        named = {entity for word in words for entity in word.entities}
        if meaning.literal and not unknown:  # a device's own name stays its own
            return
        if named == {*targets} and len(unknown) == 1 and len(intents) == 1:
            domains = {one.domain for one in targets}
            if (cue := _VERBS.get(min(intents))) and not domains & {"lock", "cover"}:
                verb = replace(unknown[0], tags=frozenset({"verb", cue}), memory=taught.memory)
                self.verbs[verb.spelling[0]] = verb
                return
        if not self._learn_nickname(taught, said):
            action = Action.without_hints(words)
            keywords = self._keywords(words) or _plain_words(words)
            opening = any(map(self._opens, taught.calls))
            self.routines.append(
                Routine(taught, keywords, action, _asks(said), opening, _content(words))
            )
            if unknown and targets and len(intents) == 1 and not opening:
                self.nicknames.append(Nickname(self._keywords(unknown), targets, taught.memory))

    def _learn_nickname(self, taught: Taught, said: Sequence[Clause]) -> bool:
        """Whether the action was understood, and only the words for the devices were new."""
        acting = [one for one in said if one.mood in ("command", "question")]
        puzzling = [one for one in acting if one.unknown] or acting
        if len(puzzling) != 1:
            return False
        [clause] = puzzling
        others = (word for one in acting if one is not clause for word in one.words)
        understood = {entity for word in others for entity in word.entities}
        calls = [one for one in taught.calls if not understood & {*self.house.addressed(one)}]
        name = _noun_phrase(clause.words)
        if not (name and calls and all(self._does(clause, call) for call in calls)):
            return False
        words = self.language.phrase(as_said(name))
        self.nicknames.append(Nickname(words, self.house.addressed_by(calls), taught.memory))
        return True

    def _does(self, clause: Clause, call: Call) -> bool:
        """Whether the clause's action, done to the call's entities, is that call."""
        entities = self.house.addressed(call)
        if not entities or clause.mood == "question":
            return bool(entities) and intent_of(call) == LIVE
        effects = [clause.action.effect(one.domain) for one in entities]
        return all(
            effect
            and intent_of(call) == (LIVE if effect.needs_state else effect.intent)
            and (effect.needs_state or dict(effect.values) == _values(call))
            for effect in effects
        )


def same_effect(some: Sequence[Call], others: Sequence[Call], house: House) -> bool:
    def effects(calls: Sequence[Call]) -> set[object]:
        return {
            (intent_of(call), entity, repr(sorted(_values(call).items())))
            for call in calls
            for entity in house.addressed(call) or [repr(call.arguments)]
        }

    return effects(some) == effects(others)


def _noun_phrase(words: Sequence[Word]) -> Sequence[Word]:
    """From the first word for a thing to the last, with the idle ones that follow an article."""
    places, after_article = list[int](), False
    for at, word in enumerate(words):
        idle = after_article and word.is_filler and not word.has("please")
        places += [at] * (word.unknown or word.names_something or idle)
        after_article = word.has("article") or idle
    return words[places[0] : places[-1] + 1] if places else ()


def _is_a_device(word: Word, action: Action) -> bool:
    return bool(word.entities) or (word.names_something and bool(action or word.tags))


def _values(call: Call) -> dict[str, object]:
    return {k: v for k, v in call.arguments.items() if k not in ("name", "area", "domain")}


def _plain_words(words: Sequence[Word]) -> tuple[str, ...]:
    """The keywords of a sentence such as "I'm home", whose words are all known."""
    kept = [word for word in words if not (word.is_filler or word.has(*_IDLE))]
    return (*(w.spelling[-1] for w in [w for w in kept if not w.has("statement")] or kept),)


def _content(words: Iterable[Word]) -> frozenset[Phrase]:
    return frozenset(
        w.spelling for w in words if not (w.is_filler or w.has("joint", "mark", "thanks"))
    )


def _asks(said: Sequence[Clause]) -> bool:
    """Whether it is a question. In German, "jetzt ist ..." opens a statement."""
    return any(one.mood == "question" and not one.words[0].is_filler for one in said)


def _opposes(action: Action, routine: Routine, meaning: Meaning) -> bool:
    """Whether an action asks for something other than the routine, though its words are there."""
    if any(action.has(one) and routine.action.has(_OPPOSITE[one]) for one in _OPPOSITE):
        return True
    if meaning.literal:  # the action is for the devices that are named beside the routine
        return False
    if action.has("on", "start", "play"):
        return action.has("on") and bool(meaning.orders) and not routine.taught.calls[1:]
    return bool(meaning.orders) or action.has("off", "stop")


def _alike(one: str, other: str) -> bool:
    """Whether two words are the same but for an ending, a slip, or the rest of a compound."""
    short, long = sorted((one, other), key=len)
    within = len(short) >= 3 and (long.startswith(short) or (len(short) > 3 and short in long))
    near = fuzz.ratio(one, other) >= CLOSE_NAME - 16 * (sound(one) == sound(other))
    return within or near or (len(short) > STEM and short[:STEM] == long[:STEM])
