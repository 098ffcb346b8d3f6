"""Decides on a message, with the turns before it and with what the owner has taught."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from habitd.daemon.home import templates
from habitd.daemon.home.clauses import Clause, clauses
from habitd.daemon.home.house import LIVE, Entity, House, intent_of
from habitd.daemon.home.lists import list_orders
from habitd.daemon.home.meaning import Interpreter, Meaning, Problem
from habitd.daemon.home.names import names_of
from habitd.daemon.home.phrases import Phrasebook, Taught
from habitd.daemon.home.timers import new_timer
from habitd.daemon.home.vocabulary import (
    Phrase,
    Vocabulary,
    has_vocabulary,
    spelt,
    tokens,
    vocabulary,
)
from habitd.daemon.home.words import Word
from habitd.daemon.outputs.text import TextFormat
from habitd.store.context import Turns
from habitd.store.outputs import Calls
from habitd.store.records import Call

LONGEST = 400  # characters of a command
LOOK_BACK = 3  # turns

_QUESTIONS = ("which", "where", "what", "sorry", "rejected")  # that the next message answers
_NOT_UNDERSTOOD = ("other", "unknown", "what", "later", "unable")


@dataclass(frozen=True)
class Decision:
    language: str
    meaning: Meaning
    taught: tuple[Call, ...] = ()  # calls that come before those of the orders
    memories: tuple[str, ...] = ()  # that it rests on
    corrects: int = 0  # how many turns back the sentence is whose right answer this is
    said: tuple[Clause, ...] = ()  # with what they took from the turn before

    @property
    def problem(self) -> str | None:
        """Why there is no call, as the key of a reply."""
        found = self.meaning.problem
        return found.reply if found and not (self.meaning.orders or self.taught) else None

    @property
    def is_understood(self) -> bool:
        return self.problem not in _NOT_UNDERSTOOD


@dataclass
class Dialogue:
    house: House
    languages: Sequence[str]
    lessons: Sequence[Taught] = ()  # the newest last

    def decide(self, text: str, earlier: Turns = ()) -> Decision:
        if len(text) > LONGEST:
            return Decision(self.languages[0], Meaning(problem=Problem("other")))
        earlier = earlier[-LOOK_BACK:]
        before = self._before(earlier) if earlier else None
        languages = self._languages(text, before)
        if not self.house.tools:
            return Decision(languages[0], Meaning(problem=Problem("no_house")))
        for other in self.languages:
            foreign = not has_vocabulary(other)
            if foreign and (meaning := templates.recognised(text, other, self.house)):
                return Decision(other, meaning)
        answer = earlier[-1][1] if earlier else ""
        found = [self._in_language(one, text, before, answer) for one in languages]
        commands = (one for one in found if any(c.mood == "command" for c in one.said))
        return next((one for one in commands if one.is_understood), found[0])

    def _in_language(
        self, language: str, text: str, before: Decision | None, answer: str
    ) -> Decision:
        book = replace(self._phrasebook, language=vocabulary(language))
        words = book.words(text)
        decision = before and self._reply_to(before, answer, text, words, book)
        topic = self._topic(before, answer) if before else ()
        return replace(
            decision or self._alone(text, clauses(words), book, topic), language=language
        )

    def _before(self, earlier: Turns) -> Decision:
        """The decision on the last turn, as its answer shows it: lessons may have changed since."""
        text, answer = earlier[-1]
        decision = self.decide(text, earlier[:-1])
        if isinstance(output := TextFormat().read(answer), Calls):
            if decision.problem:
                return replace(decision, meaning=Meaning(), taught=output.calls)
        elif answer == vocabulary(decision.language).say("rejected"):
            return replace(decision, meaning=Meaning(problem=Problem("rejected")), taught=())
        elif not decision.problem and self.lessons:
            return Dialogue(self.house, self.languages).decide(text, earlier[:-1])
        return decision

    def _alone(
        self, text: str, said: Sequence[Clause], book: Phrasebook, topic: tuple[Entity, ...]
    ) -> Decision:
        language = book.language.language
        meaning = list_orders(text, book.names)
        meaning = meaning or Interpreter(self.house, book.names, topic).meaning(said)
        used = _memories(said, book)
        decision = Decision(language, meaning, memories=used, said=(*said,))
        if found := book.routine(said, meaning):
            taught, sure = found
            if not sure:
                return replace(
                    decision, meaning=Meaning(problem=Problem("guess", said=taught.sentence))
                )
            rest = meaning if meaning.literal else Meaning()
            rest = replace(rest, problem=None, literal=False)
            return replace(decision, meaning=rest, taught=taught.calls, memories=(taught.memory,))
        if not decision.is_understood or any(clause.has("timer") for clause in said):
            known = templates.recognised(text, language, self.house)
            if not known and any(clause.has("timer") for clause in said):
                known = new_timer(book.words(text))
            decision = replace(decision, meaning=replace(known, done=None) if known else meaning)
        if decision.problem == "other" and (polite := _courtesy(book.words(text))):
            return replace(decision, meaning=Meaning(problem=Problem(polite)))
        return decision

    def _reply_to(
        self, before: Decision, answer: str, text: str, words: list[Word], book: Phrasebook
    ) -> Decision | None:
        """The decision, if the message confirms, corrects or completes the one before."""
        content = [word for word in words if not word.is_filler and not word.has("joint")]
        if not content:
            return None
        guessed = _guess_in(answer, book.language)
        if guessed and all(word.has("yes", "thanks") for word in content):
            decision, asked = self.decide(guessed), before.meaning.problem
            meaning = replace(
                decision.meaning, orders=(*before.meaning.held, *decision.meaning.orders)
            )
            opens = asked and asked.reply == "guess" and asked.entities  # which is not to be learnt
            back = 0 if opens else before.corrects + 1
            return replace(decision, meaning=meaning, corrects=back)
        denies = content[0].has("denial") or any(word.has("meant") for word in content)
        denies |= before.problem in ("sorry", "rejected") or _defines(before, words)
        if denies and (_courtesy(content) or _only(content, "denial", "meant", "mark")):
            over = _courtesy(content) or answer.endswith("?") or not before.meaning.orders
            problem = Problem("nothing" if over and not before.taught else "sorry")
            wrong = problem.reply == "sorry" and (before.corrects or not before.meaning.literal)
            back = before.corrects + 1 if wrong else 0
            return replace(before, meaning=Meaning(problem=problem), taught=(), corrects=back)
        said = clauses(_correction(words, before) if denies else words)
        goes_on = content[0].has("also") or content[-1].has("also") or words[0].has("joint")
        answers = before.problem in _QUESTIONS
        if not (denies or goes_on or answers or before.problem == "unknown"):
            return None
        completed = [_completed(clause, before, said, denies=denies) for clause in said]
        decision = self._alone(text, completed, book, self._topic(before, answer))
        if before.problem == "which" and completed != said and decision.meaning.orders:
            orders = (*before.meaning.held, *decision.meaning.orders)
            decision = replace(decision, meaning=replace(decision.meaning, orders=orders))
        names_it = before.problem == "unknown" and completed != said and not goes_on
        if answers and before.corrects:
            return replace(decision, corrects=before.corrects + 1)
        if (denies or names_it) and self._can_be_taught(before, answer, decision):
            return replace(decision, corrects=before.corrects + 1)
        return decision

    def _can_be_taught(self, before: Decision, answer: str, decision: Decision) -> bool:
        """False where the owner has changed their mind, or was misheard, or answers a question."""
        if before.corrects or before.problem == "sorry":
            return bool(before.corrects)
        words = [word for clause in before.said for word in clause.words]
        leans = not any(word.unknown or word.names_something for word in words)
        if not words or (leans and any(word.has("pronoun") for word in words)):
            return False
        if answer.endswith("?") and before.problem not in (*_QUESTIONS, "guess"):
            return False
        was_question, is_question = (
            any(clause.mood == "question" or clause.has("other") for clause in one.said)
            for one in (before, decision)
        )
        if is_question != was_question:
            return False
        if not before.meaning.orders:
            return True
        areas = {area for word in words for area in word.areas}
        meant = {entity.area for order in decision.meaning.orders for entity in order.entities}
        return (
            not before.meaning.literal
            and sum(clause.mood != "remark" for clause in before.said) == 1
            and not leans
            and any(clause.names_something for clause in decision.said)
            and (not areas or bool(meant & areas))
        )

    def _topic(self, before: Decision, answer: str) -> tuple[Entity, ...]:
        """The entities that the last turn was about."""
        output, meaning = TextFormat().read(answer), before.meaning
        calls = output.calls if isinstance(output, Calls) else ()
        acted = self.house.addressed_by(call for call in calls if intent_of(call) != LIVE)
        ordered = tuple(entity for order in meaning.orders for entity in order.entities)
        asked = meaning.problem.entities if meaning.problem and before.problem == "what" else ()
        return acted or ordered or asked or self.house.addressed_by(calls)

    def _languages(self, text: str, before: Decision | None = None) -> list[str]:
        """Those that know most of the words. The last turn's comes first, and then the house's."""
        heard, known = tuple(map(spelt, tokens(text))), dict.fromkeys(self.languages, 0)
        nouns = dict.fromkeys(known, (0, 0))
        for language in filter(has_vocabulary, self.languages):
            names = names_of(self.house.entities, words := vocabulary(language))
            own = [word for word in heard if word not in names.words]  # names are in any language
            known[language] = sum(((word,) in words.tags) + (word in words.words) for word in own)
            nouns[language] = len(words.nouns & {*heard}), len(words.nouns & names.words)
        best = [language for language in known if known[language] == max(known.values())]
        spoken = before.language if before else None
        return sorted(
            best, key=lambda language: (language == spoken, nouns[language]), reverse=True
        )

    @cached_property
    def _phrasebook(self) -> Phrasebook:
        spoken = (vocabulary(self._languages(one.sentence)[0]) for one in self.lessons)
        return Phrasebook.of(self.house, zip(self.lessons, spoken, strict=True))


def _memories(said: Sequence[Clause], book: Phrasebook) -> tuple[str, ...]:
    words = [word for clause in said for word in clause.words]
    plain = names_of(book.house.entities, book.language)
    parts = {word.spelling[0] for word in words if not plain.knows(word.spelling[0])}
    halves = [one.memory for one in book.nicknames if parts & {*one.words}]
    return (*dict.fromkeys([*(word.memory for word in words if word.memory), *halves]),)


def _completed(clause: Clause, before: Decision, said: Sequence[Clause], *, denies: bool) -> Clause:
    """A clause that only names something, with the action of the turn before."""
    if denies and clause.mood == "remark" and clause.action and clause.names_something:
        return replace(clause, mood="command")  # "what I wanted was the curtains closed"
    acting = [one for one in before.said if one.mood in ("command", "question", "hint")]
    names_only = clause.mood == "fragment" or (denies and clause.mood == "remark")
    names_only |= clause.mood == "question" and clause.has("also") and not clause.action
    if not (acting and names_only and (clause.names_something or clause.has("all"))):
        return clause
    if any(one.mood == "command" for one in said):
        return clause
    last = next((one for one in acting[::-1] if not _has_name(one)), acting[-1])
    own = [word for word in clause.words if not word.has("statement")]
    own = [word for word in own if not (word.unknown and _has_name(clause))]
    parts = [part for word in last.words for part in word.parts or [word]]
    kinds = [word for word in parts if word.features and word.tags and not word.areas]
    needs_kind = all(word.areas or word.value("floor") for word in own if word.names_something)
    cues = [word for word in last.words if not (word.names_something or word.unknown)]
    cues = [word for word in cues if not word.has("article", "place", "all", "here")]
    shared = kinds[-1:] if needs_kind or before.problem == "which" else []
    shared = [word for word in shared if word not in cues]
    mood = "command" if last.mood == "hint" else last.mood
    return Clause((*cues, *own, *shared), mood, last.action)


def _has_name(clause: Clause) -> bool:
    return any(word.entities and not word.memory for word in clause.words)


def _puzzling(before: Decision) -> set[Phrase]:
    return {word.spelling for clause in before.said for word in clause.unknown}


def _defines(before: Decision, words: Sequence[Word]) -> bool:
    """Whether a message says what unknown words stand for: "the bat cave is the garage door"."""
    said, strange = clauses(words), {word.spelling for word in words if word.unknown}
    if not (_puzzling(before) and len(said) == 1 and strange <= _puzzling(before)):
        return False
    [clause] = said
    return clause.mood == "remark" and clause.names_something and not clause.action


def _correction(words: Sequence[Word], before: Decision) -> Sequence[Word]:
    """What follows the last "no" or "I meant", and any repeat of the unknown words."""
    repeated = [at for at, word in enumerate(words) if word.spelling in _puzzling(before)]
    if repeated and any(word.names_something for word in words[repeated[-1] + 1 :]):
        words = words[repeated[-1] + 1 :]
        words = words[1:] if words[0].has("statement") else words
    for at in reversed(range(len(words))):
        rest = words[at + 1 :]
        if words[at].has("denial", "meant") and not _only(rest, "filler", "joint", "mark", "meant"):
            return rest
    return words


def _only(words: Sequence[Word], *tags: str) -> bool:
    return all(word.has(*tags) for word in words)


def _courtesy(words: Sequence[Word]) -> str | None:
    idle = ("filler", "joint", "mark", "denial", "yes")
    for tag, reply in (("cancel", "nothing"), ("thanks", "thanks")):
        if any(word.has(tag) for word in words) and _only(words, "cancel", "thanks", *idle):
            return reply
    return None


def _guess_in(answer: str, language: Vocabulary) -> str | None:
    opening, closing = map(re.escape, language.say("guess", said="\n").split("\n"))
    found = re.fullmatch(f"{opening}(.+){closing}", answer, re.DOTALL)
    return found[1] if found else None
