"""Says one language's sentences to the matcher, or to habitd. Turns come back as JSON."""

import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from household.assistant import Assistant, Turn, home_assistant
from household.grading import faults
from household.house import at_rest
from household.sentences import Phrase, Sentence
from household.serving import AGENT, Habitd, habitd

GREETINGS = {"en": "Hello.", "de": "Hallo."}


def with_matcher(language: str, sentences: Sequence[Sentence]) -> dict[str, Any]:
    with home_assistant(language) as assistant:
        return {"first": _greet(assistant, language), "untaught": _say_all(assistant, sentences)}


def with_habitd(
    language: str,
    sentences: Sequence[Sentence],
    phrases: Sequence[Phrase],
    *,
    integration: str,
    minutes: float,
    config: Path | None,
) -> dict[str, Any]:
    """A greeting shows habitd the house. Every phrase is corrected before any is reworded."""
    with habitd(config) as daemon, home_assistant(language) as assistant:
        assistant.connect(integration, daemon.url, daemon.token, AGENT)
        played = {"first": _greet(assistant, language)}
        if minutes:
            began = time.monotonic()
            played["practice"] = daemon.practise(minutes)
            played["practice_minutes"] = (time.monotonic() - began) / 60
        played["untaught"] = _say_all(assistant, sentences)
        played["lessons"] = [_teach(assistant, daemon, phrase) for phrase in phrases]
        rewordings = [one for phrase in phrases for one in phrase.rewordings]
        return played | {"rewordings": _say_all(assistant, rewordings)}


def _greet(assistant: Assistant, language: str) -> dict[str, Any]:
    return asdict(assistant.say(GREETINGS[language], at_rest()))


def _say(assistant: Assistant, sentence: Sentence) -> Turn:
    return assistant.say(sentence.say, sentence.start, sentence.satellite)


def _say_all(assistant: Assistant, sentences: Sequence[Sentence]) -> list[dict[str, Any]]:
    return [asdict(_say(assistant, sentence)) for sentence in sentences]


def _teach(assistant: Assistant, daemon: Habitd, phrase: Phrase) -> list[dict[str, Any]]:
    """The phrase's turn, and that of a spoken correction. Nobody corrects what was right."""
    turns = [_say(assistant, phrase.first)]
    if faults(phrase.first, turns[0]):
        if phrase.expected:
            daemon.correct_last(phrase.expected)
        else:
            turns.append(assistant.follow(turns[0], phrase.correction))
    return [asdict(turn) for turn in turns]
