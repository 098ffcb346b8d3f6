"""Reads a message that confirms, corrects or completes the one before it."""

import re
from collections.abc import Sequence
from dataclasses import replace

from habitd.daemon.home.clauses import Clause, clauses
from habitd.daemon.home.decision import Decision
from habitd.daemon.home.vocabulary import (
    Phrase,
    Vocabulary,
)
from habitd.daemon.home.words import Word

QUESTIONS = ("which", "where", "what", "sorry", "rejected")  # that the next message answers


def can_be_taught(before: Decision, answer: str, decision: Decision) -> bool:
    """False where the owner has changed their mind, or was misheard, or answers a question."""
    if before.corrects or before.problem == "sorry":
        return bool(before.corrects)
    words = [word for clause in before.said for word in clause.words]
    leans = not any(word.unknown or word.names_something for word in words)
    if not words or (leans and any(word.has("pronoun") for word in words)):
        return False
    if answer.endswith("?") and before.problem not in (*QUESTIONS, "guess"):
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


def completed(clause: Clause, before: Decision, said: Sequence[Clause], *, denies: bool) -> Clause:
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


def defines(before: Decision, words: Sequence[Word]) -> bool:
    """Whether a message says what unknown words stand for: "the bat cave is the garage door"."""
    said, strange = clauses(words), {word.spelling for word in words if word.unknown}
    if not (_puzzling(before) and len(said) == 1 and strange <= _puzzling(before)):
        return False
    [clause] = said
    return clause.mood == "remark" and clause.names_something and not clause.action


def correction(words: Sequence[Word], before: Decision) -> Sequence[Word]:
    """What follows the last "no" or "I meant", and any repeat of the unknown words."""
    repeated = [at for at, word in enumerate(words) if word.spelling in _puzzling(before)]
    if repeated and any(word.names_something for word in words[repeated[-1] + 1 :]):
        words = words[repeated[-1] + 1 :]
        words = words[1:] if words[0].has("statement") else words
    for at in reversed(range(len(words))):
        rest = words[at + 1 :]
        if words[at].has("denial", "meant") and not only(rest, "filler", "joint", "mark", "meant"):
            return rest
    return words


def only(words: Sequence[Word], *tags: str) -> bool:
    return all(word.has(*tags) for word in words)


def courtesy(words: Sequence[Word]) -> str | None:
    idle = ("filler", "joint", "mark", "denial", "yes")
    for tag, reply in (("cancel", "nothing"), ("thanks", "thanks")):
        if any(word.has(tag) for word in words) and only(words, "cancel", "thanks", *idle):
            return reply
    return None


def guess_in(answer: str, language: Vocabulary) -> str | None:
    opening, closing = map(re.escape, language.say("guess", said="\n").split("\n"))
    found = re.fullmatch(f"{opening}(.+){closing}", answer, re.DOTALL)
    return found[1] if found else None
