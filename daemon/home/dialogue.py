"""Decides on a message, with the turns before it and with what the owner has taught."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from habitd.daemon.home import follow_ups, templates
from habitd.daemon.home.clauses import Clause, clauses
from habitd.daemon.home.decision import Decision
from habitd.daemon.home.house import LIVE, Entity, House, intent_of
from habitd.daemon.home.lists import list_orders
from habitd.daemon.home.meaning import Interpreter, Meaning, Problem
from habitd.daemon.home.names import names_of
from habitd.daemon.home.phrases import Phrasebook, Taught
from habitd.daemon.home.timers import new_timer
from habitd.daemon.home.vocabulary import (
    has_vocabulary,
    spelt,
    tokens,
    vocabulary,
)
from habitd.daemon.home.words import Word
from habitd.daemon.outputs.text import TextFormat
from habitd.store.context import Turns
from habitd.store.outputs import Calls

LONGEST = 400  # characters of a command
LOOK_BACK = 3  # turns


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
        if decision.problem == "other" and (polite := follow_ups.courtesy(book.words(text))):
            return replace(decision, meaning=Meaning(problem=Problem(polite)))
        return decision

    def _reply_to(
        self, before: Decision, answer: str, text: str, words: list[Word], book: Phrasebook
    ) -> Decision | None:
        """The decision, if the message confirms, corrects or completes the one before."""
        content = [word for word in words if not word.is_filler and not word.has("joint")]
        if not content:
            return None
        guessed = follow_ups.guess_in(answer, book.language)
        if guessed and all(word.has("yes", "thanks") for word in content):
            decision, asked = self.decide(guessed), before.meaning.problem
            meaning = replace(
                decision.meaning, orders=(*before.meaning.held, *decision.meaning.orders)
            )
            opens = asked and asked.reply == "guess" and asked.entities  # which is not to be learnt
            back = 0 if opens else before.corrects + 1
            return replace(decision, meaning=meaning, corrects=back)
        denies = content[0].has("denial") or any(word.has("meant") for word in content)
        denies |= before.problem in ("sorry", "rejected") or follow_ups.defines(before, words)
        if denies and (
            follow_ups.courtesy(content) or follow_ups.only(content, "denial", "meant", "mark")
        ):
            over = follow_ups.courtesy(content) or answer.endswith("?") or before.problem
            problem = Problem("nothing" if over else "sorry")
            wrong = problem.reply == "sorry" and (before.corrects or not before.meaning.literal)
            back = before.corrects + 1 if wrong else 0
            return replace(before, meaning=Meaning(problem=problem), taught=(), corrects=back)
        said = clauses(follow_ups.correction(words, before) if denies else words)
        goes_on = content[0].has("also") or content[-1].has("also") or words[0].has("joint")
        answers = before.problem in follow_ups.QUESTIONS
        if not (denies or goes_on or answers or before.problem == "unknown"):
            return None
        completed = [follow_ups.completed(clause, before, said, denies=denies) for clause in said]
        decision = self._alone(text, completed, book, self._topic(before, answer))
        if before.problem == "which" and completed != said and decision.meaning.orders:
            orders = (*before.meaning.held, *decision.meaning.orders)
            decision = replace(decision, meaning=replace(decision.meaning, orders=orders))
        names_it = before.problem == "unknown" and completed != said and not goes_on
        if answers and before.corrects:
            return replace(decision, corrects=before.corrects + 1)
        if (denies or names_it) and follow_ups.can_be_taught(before, answer, decision):
            return replace(decision, corrects=before.corrects + 1)
        return decision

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
