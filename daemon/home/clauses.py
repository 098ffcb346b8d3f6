"""Splits a sentence into clauses, and tells commands and questions from mere remarks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from habitd.daemon.home.actions import RUN_BY_NAME, SWITCH_ON, Action
from habitd.daemon.home.words import Word

Mood = Literal["command", "question", "hint", "fragment", "exception", "negated", "remark"]
"""A hint is a complaint such as "it is dark in here". A fragment only names something."""

MOST_UNKNOWN = 4  # words in a command that has a verb

_ALL = Word("", ("all",), frozenset({"all"}))


@dataclass(frozen=True)
class Clause:
    words: tuple[Word, ...]
    mood: Mood
    action: Action

    def has(self, *tags: str) -> bool:
        return any(word.has(*tags) for word in self.words)

    @property
    def names_something(self) -> bool:
        return any(word.names_something for word in self.words) or self.has("everything", "here")

    @property
    def unknown(self) -> list[Word]:
        return [word for word in self.words if word.unknown]

    @property
    def ends_in_its_action(self) -> bool:
        """As "the fan off" does, which makes it the action of the names before it too."""
        named = [at for at, word in enumerate(self.words) if word.names_something or word.unknown]
        return (
            bool(named)
            and not Action.of(self.words[: named[0]])
            and not any(word.has("verb") for word in self.words[: named[0]])
        )


def clauses(words: Sequence[Word]) -> list[Clause]:
    """Each fragment has its neighbour's mood and action, if it has such a neighbour."""
    found, asked = list[Clause](), any(word.has("mark") for word in words)
    for part in _split(words):
        excepts = found and found[-1].has("all") and _clause_only_names(part[1:])
        part = part[1:] if part[0].has("contrast") and not excepts else part
        if not _has_content(part):
            continue
        if part[0].has("meant", "denial") and found and _has_content(part[1:]):  # "A, no, B"
            wrong, right = found.pop(), _clause(part[1:], asked=asked)
            clause = right if right.action else replace(wrong, words=(*_cues(wrong), *right.words))
        else:
            clause = _clause(part, asked=asked)
        follows_question = found and found[-1].mood == "question" and not clause.has("verb")
        if follows_question and clause.names_something and clause.mood != "exception":
            clause = replace(clause, mood="question")
        if found and clause.mood == "exception":  # "the lights except ..." are all the others
            found[-1] = replace(found[-1], words=(*found[-1].words, _ALL))
        found.append(clause)
    for at, clause in enumerate(found):
        if clause.mood == "fragment" and (source := _source(found, at)):
            found[at] = replace(clause, mood=source.mood, action=source.action)
    return found


def _split(words: Sequence[Word]) -> list[list[Word]]:
    parts: list[list[Word]] = [[]]
    for at, word in enumerate(words):
        part = parts[-1]
        if (
            word.has("joint", "except", "denial", "meant", "mark") and _has_content(part)
        ) or _starts_anew(word, part, words[at + 1 :]):
            parts.append(part := [])
        elif word.has("joint", "denial", "meant"):
            part[:] = [one for one in part if one.has("denial", "meant")]
        if not word.has("joint", "mark") and not (part and word.has("denial", "meant")):
            part.append(word)
    if not _has_content(parts[-1]) and (rest := parts.pop()) and parts:  # ", please"
        parts[-1] += rest
    return parts


def _starts_anew(word: Word, part: Sequence[Word], rest: Sequence[Word]) -> bool:
    """Whether a command begins here with no "and" or comma, as speech recognition leaves it."""
    stated = any(one.has("statement") for one in part)
    if word.has("request"):
        return stated
    has_object = any(one.has("article", "pronoun") or one.entities for one in rest[:2])
    if not (word.has("verb") and has_object and any(one.names_something for one in part)):
        return False
    if stated:  # it must have ended in a state, as "I heard someone" has not
        return bool(Action.of(part[-1:])) and not word.has("open", "unlock")
    return any(one.has("verb") for one in part) and not part[-1].has("to", "negation")


def _has_content(words: Sequence[Word]) -> bool:
    idle = ("denial", "meant", "yes", "thanks", "also")
    return any(not (word.is_filler or word.has(*idle)) for word in words)


def _clause_only_names(words: Sequence[Word]) -> bool:
    return not Action.of(words) and not any(word.has("statement", "ask") for word in words)


def _cues(clause: Clause) -> list[Word]:
    return [word for word in clause.words if not (word.names_something or word.unknown)]


def _clause(words: Sequence[Word], *, asked: bool) -> Clause:
    action = Action.of(words)
    clause = Clause((*words,), "remark", action)
    content = [word for word in words if _has_content([word])]
    first, unknown, wants = content[0], len(clause.unknown), clause.has("want")
    if first.has("except"):
        return replace(clause, mood="exception")
    if clause.has("no_more") and wants:
        return Clause(clause.words, "command", Action((frozenset({"off"}),)))
    imperative = _is_imperative(content)
    asks = first.has("opens_question") or any(word.has("ask") for word in content[:3])
    state_last = (
        asked and not clause.has("want") and [w for w in content if w.has("verb")] == content[-1:]
    )
    asks |= state_last and content[-1].has("adjective") and content[0].names_something
    if asks or (clause.has("ask") and not imperative):
        return replace(clause, mood="question")
    if clause.has("negation", "no_more") or (clause.has("keep") and _keeps(action)):
        return replace(clause, mood="negated")
    hinted = [word for word in words if word.has("hint")]
    plain = Action.without_hints(words)
    if plain and (imperative or wants or clause.has("keep")) and unknown <= MOST_UNKNOWN:
        return Clause((*(w for w in words if w not in hinted),), "command", plain)
    if hinted:
        idle = clause.has("report") or unknown > any(word.areas for word in words)
        return replace(clause, mood="remark" if idle else "hint", action=Action.of(hinted))
    if clause.has("statement") and not wants:
        domains = {entity.domain for word in words for entity in word.entities}
        announces = domains and domains <= RUN_BY_NAME and not (action or clause.has("report"))
        return replace(clause, mood="fragment") if announces else clause  # "it's movie night"
    if action:  # with no verb, as in "lights off"
        only_a_state = asked and action.has("on", "off", "open", "close")
        return replace(clause, mood="question" if only_a_state else "command")
    if first.features == {"#vacuum"}:  # "vacuum the hall"
        return Clause(clause.words, "command", Action((frozenset({"clean"}),)))
    if wants and not unknown and clause.names_something and not clause.has("verb"):
        return Clause(clause.words, "command", SWITCH_ON)
    return replace(clause, mood="fragment")


def _keeps(action: Action) -> bool:
    return not action.has("up", "down", "clean", "start") and action.number is None


def _is_imperative(words: Sequence[Word]) -> bool:
    """Whether a verb has no subject before it, as it has in "I open" and "the door is open"."""
    for at, word in enumerate(words):
        if word.has("verb"):
            before = words[max(at - 2, 0) : at]
            has_subject = len(before) == 2 and before[0].has("article") and before[1].unknown
            stated = any(one.has("statement") for one in before[-1:])
            ends = not any(one.names_something or one.has("pronoun") for one in words[at + 1 :])
            if not (stated or (ends and any(one.has("statement") for one in words[:at]))) and not (
                has_subject and not ends
            ):
                return True
    return False


def _source(found: Sequence[Clause], at: int) -> Clause | None:
    """The clause whose action a fragment shares."""
    clause = found[at]
    if clause.unknown and not clause.names_something and not clause.has("article"):
        return None
    before = found[at - 1] if at and found[at - 1].mood not in ("fragment", "remark") else None
    after = next((one for one in found[at + 1 :] if one.mood != "fragment"), None)
    before = before if before and (before.action or before.mood != "negated") else None
    shares = after and after.mood == "command" and after.ends_in_its_action and not clause.unknown
    if shares and (clause.has("verb") or not before or before.ends_in_its_action):
        return after
    if shares and before and not before.action.cues and before.action.number is None:
        return after
    return before
