"""Whether an answer in a chat leant on the turns before it, and in which chats it then holds.

Words are compared with no list but `ARTICLES`, so this works in any language and gives an old log
the same meaning. The judgement by longer lists, `follow_up`, is logged with the answer.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from pydantic import JsonValue

from habitd.store.events import ChatContext
from habitd.store.outputs import Calls, Output, Text
from habitd.store.wording import is_unspaced, length, plain, words

Turns = Sequence[tuple[str, str]]
USER, ASSISTANT = 0, 1
ARTICLES = frozenset(words("the der die das den le la l el il het"))


@dataclass(frozen=True)
class Context:
    """The last turns of a chat, from the earliest that an answer leant on."""

    turns: Turns
    borrowed: frozenset[str] = frozenset()  # the words that the answer took from them
    verbatim: bool = False  # the input responds to these very turns

    def matches(self, earlier: Turns) -> bool:
        """Whether a chat ends in these turns. One speaker suffices who said all that was taken."""

        def said(turns: Turns, speaker: int) -> list[str]:
            return [plain(turn[speaker]) for turn in turns]

        here, both = earlier[-len(self.turns) :], (USER, ASSISTANT)
        same = [said(self.turns, who) for who in both if said(self.turns, who) == said(here, who)]
        if len(same) == len(both):
            return True
        return bool(self.borrowed and not self.verbatim) and any(
            all(_has(" ".join(lines), word) for word in self.borrowed) for lines in same
        )


def context_of(input: str, answer: Output, chat: ChatContext, *, follow_up: bool) -> Context | None:
    """The turns that the answer leant on, or None if nothing shows that it did."""
    values = [] if isinstance(answer, Text) else [*_values(answer)]
    quoted = [value for value in values if _share(value, input) > 0.5]
    named = any(not value.isdigit() for value in quoted)  # the input names what it is about
    # A full sentence or a question may share words with its chat by chance.
    elliptic = follow_up or (length(input) <= 3 and not _asks(input))
    text = answer.text if isinstance(answer, Text) and elliptic else ""
    borrowed, first = set[str](), len(chat.earlier) - 1
    for place, (user, reply) in reversed([*enumerate(chat.earlier)]):
        taken = _taken_text(text, user, input) | _taken_values(values, user, input)
        # An id such as `fan.desk` is in no user's words, so the input may mean it all the same.
        if values and not named and (follow_up or _share(user, input) <= 0.5):
            taken |= _taken_values(values, reply, input)
        if taken - borrowed:
            borrowed, first = borrowed | taken, place

    given = ARTICLES.union(*map(words, quoted))
    rest = " ".join(word for word in words(input) if word not in given)
    bare = length(rest) <= (2 if follow_up else 0 if quoted else 1)
    replies = bare and _asks(chat.earlier[-1][ASSISTANT]) and not _asks(input)
    if replies or chat.rejected or (follow_up and named and _repeats_action(input, answer, chat)):
        return Context(chat.earlier[first:], frozenset(borrowed), verbatim=True)
    if borrowed or (follow_up and not named):
        return Context(chat.earlier[first:], frozenset(borrowed))
    return None


def stands_alone(input: str, answer: Output, chat: ChatContext) -> bool:
    """Whether an input surely needs no chat: it names all values, and follows no question."""
    values = [] if isinstance(answer, Text) else [*_values(answer)]
    if _asks(chat.earlier[-1][ASSISTANT]) or _repeats_action(input, answer, chat):
        return False
    return bool(values) and all(_share(value, input) > 0.5 for value in values)


def _asks(text: str) -> bool:
    return plain(text).endswith(("?", "\u061f"))


def _repeats_action(input: str, answer: Output, chat: ChatContext) -> bool:
    """Whether the answer calls the last turn's tool, though the input lacks that turn's words."""
    user, reply = chat.earlier[-1]
    calls = answer.calls if isinstance(answer, Calls) else ()
    return any(call.tool in reply for call in calls) and _share(user, input) <= 0.5


def _values(answer: Output) -> Iterator[str]:
    def leaves(value: JsonValue) -> Iterator[str]:
        if isinstance(value, dict | list):
            for part in value.values() if isinstance(value, dict) else value:
                yield from leaves(part)
        elif value is not None and not isinstance(value, bool):
            yield str(value)

    calls = answer.calls if isinstance(answer, Calls) else ()
    return leaves([call.arguments for call in calls] or answer.value)


def _taken_values(values: Sequence[str], source: str, input: str) -> set[str]:
    """The words of the values that are mostly in the source, and less so in the input."""
    taken = (v for v in values if _share(v, source) > max(0.5, _share(v, input)))
    return {w for value in taken for w in words(value) if _has(source, w) and not _has(input, w)}


def _taken_text(answer: str, source: str, input: str) -> set[str]:
    """The longer words of a text that are in the source, and not in the input."""
    said = words(answer)
    found = {*said, *(a + b for a, b in pairwise(said) if is_unspaced(a + b))}
    long = (word for word in found if len(word) >= (2 if is_unspaced(word) else 4))
    return {word for word in long if _has(source, word) and not _has(input, word)}


def _share(part: str, text: str) -> float:
    """The share of the part's words that the text has."""
    distinct = set(words(part))
    return sum(_has(text, word) for word in distinct) / max(len(distinct), 1)


def _has(text: str, word: str) -> bool:
    """Whether the text has the word, perhaps with another ending or within a compound."""
    said = words(text)
    if is_unspaced(word):
        return word in "".join(said)
    if len(word) <= 3 or not word.isalpha():
        return word in said
    return word[: max(len(word) - 2, 4)] in " ".join(said)
