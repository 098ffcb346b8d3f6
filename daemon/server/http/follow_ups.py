"""Whether a chat message corrects the last answer, and what it asks for. In doubt, it does not."""

import re
from collections.abc import Iterable, Iterator

from pydantic import JsonValue

from habitd.daemon.agent.messages import Exchange
from habitd.store.outputs import Output, Text
from habitd.store.wording import COMMON, plain, words

LONGEST_NAME = 3  # words, if no article or preposition shows it to be a name


def _any_of(phrases: str) -> re.Pattern[str]:
    """Matches whole words. The phrases are regular expressions, with commas between them."""
    return re.compile(rf"(?<!\w)(?:{'|'.join(map(str.strip, phrases.split(',')))})(?!\w)")


_DENIAL = re.compile(
    r"(?!no\. ?#?\w?\d)"  # "No. 5" is a number
    r"(?:(?:no|nope|nein|non|nee)\s*(?:[,.!:;\u2013\u2014]+|-\s|$|\s(?=the |not |i mean))\s*)+"
)
# Opens a message that says outright that the answer was wrong.
_COMPLAINT = _any_of(
    r"""i meant(?! (it|well|no|what)\b| to (ask|tell|add|mention|say (that|hi|hello))\b),
    (that|this|it)('s| is| was) (wrong|incorrect|not (right|correct|it$|what i)),
    (wrong|not that|not this)( one)?(?=$|\s*[^\w\s']),
    wrong (?!(number|chat|window|person)\b)\w+(?=$|\s*[^\w\s']),
    not (that|this) (?!(time|bad|much|often|\w+(ant|ent|ly))\b)\w+(?=\W+(but )?the\b),
    ich meinte, (das ist )?falsch(?=$|\s*[^\w\s]), je voulais dire, c'est faux, quise decir,
    me refería, intendevo, ik bedoelde"""
)
# Accepts the answer, or drops the matter.
_ASSENT = _any_of(
    r"""thank\w*, thx, ty, cheers, fine, ok, okay, alright, good, great, perfect, nice, cool,
    lovely, awesome, excellent, brilliant, wonderful, super, correct, true, exactly, indeed,
    agreed?, enough, (\w+'s|\w+'re|is|are|was|were|all|quite) right,
    (that'?s|that is|that'll be|that will be) (all|it),
    all (set|done|clear|sorted), (that|it|this) (work(s|ed)|help(s|ed)|will do), that'll do, sense,
    never ?mind, nvm, forget (it|that), (leave|keep) (it|that|them), no (need|problem|worries|way),
    worr(y|ies), my (bad|mistake|fault), nothing, really, seriously, kidding, joking, understood,
    got it, unfortunately, sadly, whatever, bye, goodbye, later, for now, not (yet|now|today),
    of course, at all, wait, lol, haha\w*, wow, sir, mate, sorry$,
    danke\w*, gut, passt, stimmt, ordnung, reicht, egal, prima, perfekt, genau, nichts, war'?s,
    richtig, lass, klar, leider,
    merci, bon, bien, parfait, rien, ça va, tout va, c'est tout, suffit, laisse\w*, grave, raison,
    accord, ira, marche, nickel,
    gracias, vale, nada, perfecto, genial, tranquil\w+, es todo, importa, razón, déjalo, correcto,
    grazie, bene, posto, niente, perfetto, basta,
    bedankt, dank\w*, goed, hoor, laat maar, klopt, niets, niks, hoeft, orde"""
)
# In a reply: invites a "no" that is no verdict on it.
_INVITATION = _any_of(
    r"""let (me|us) know, tell me, (if|should|would|do|did|are|unless|whenever) you, want me,
    (i|we) (can|could), (shall|should|can|may) (i|we), feel free, hesitate, happy to, glad to,
    just (say|ask), say the word, (anything|something) else, please, confirm, yes, here (to|if|for),
    bescheid, (wenn|falls|möchtest|möchten|willst) (du|sie), soll ich, (ich kann|kann ich), gerne?,
    noch (et)?was, hésite\w*, si (tu|vous), (dis|dites)-\S*moi, je peux, autre chose,
    av[ií]s[ae]me, dime, si (quiere|necesita|desea)s?, puedo, algo más, fammi sapere, posso,
    se (vuoi|hai|serve), laat (het )?(\w+ )?weten, als (je|u), (ik kan|kan ik|zal ik), nog iets"""
)
_QUESTION = re.compile("[?¿؟]")
_NEGATION = _any_of(r"not, \w+n't, cannot, never, nicht, kein\w*, pas, niet")
_SPEAKER = _any_of(r"i(?! (said|asked|want|wanted|need|mean)\b), we, you, ich, je, j'\w+, yo, ik")
# Makes a statement of what would else be a name.
_VERB = _any_of(
    r"""is, are, was, were, \w+'s, has, have, had, does, did, will, works?, looks, seems, suits,
    stays, runs, came, went, got, \w\w+[^e\W]ed$, ist, sind, hat, geht, funktioniert, est, sont,
    fonctionne, es, está, funciona, è, funziona, werkt"""
)
# Goes on with a name, as in "the lamp by the bed".
_QUALIFIER = _any_of(
    r"""in, at, by, near, next, over, on the, of, for, with, from, to, but, not, and, please,
    instead, upstairs, downstairs, outside, \d+, im, am, bitte, de, du, dans, del, en"""
)
# Opens the name of a thing or a place, which stands in for the one in the answer.
_INSTEAD = _any_of(
    r"""the, an?, my, our, in, on, at, to, for, from, with, not, only, \d+,
    der, die, das, den, im, nicht, le, la, les, l'\w+, dans, pas, el, los, las, en, il, de, het"""
)
# Opens a statement or an order that gives the right answer.
_RESTATEMENT = _any_of(
    r"""the answer('s| is| was), ((it|that|this) )?should be,
    i (said|asked for|wanted|mean), (turn|switch|set|make|use|put|send|play|open|close|try)(?= )"""
)
_IT_IS = re.compile(r"(?:it|that|this)(?:'s| is| was) ")


def corrects(
    earlier: Exchange, message: str, labels: Iterable[str] = (), tools: Iterable[JsonValue] = ()
) -> bool:
    """Whether the message says that the last answer was wrong, or denies it and offers another.

    After a question or an offer, a denial is an answer to that. `labels` and `tools` (their
    definitions) are what the agent could have answered.
    """
    said = _plain(message)
    denial = _DENIAL.match(said)
    rest = said[denial.end() :] if denial else said
    first = earlier.answer.text if isinstance(earlier.answer, Text) else ""
    reply = _plain(f"{first} {earlier.last_reply}")
    if complaint := _COMPLAINT.match(rest):
        only_asked = _QUESTION.search(reply) and not earlier.calls
        return not (only_asked or _ASSENT.match(rest[complaint.end() :].removeprefix(" to say ")))
    if not denial or _QUESTION.search(reply + rest) or _INVITATION.search(reply):
        return False
    if not words(rest):
        return not _NEGATION.search(reply)  # with which a "no" agrees
    if _ASSENT.search(rest) or _SPEAKER.search(rest):
        return False
    return _names_a_choice(earlier, rest, labels, tools) or _offers_another(earlier, rest)


def _names_a_choice(
    earlier: Exchange, rest: str, labels: Iterable[str], tools: Iterable[JsonValue]
) -> bool:
    """Whether what follows a denial is just another label, number, tool or listed value."""
    named = set(words(_IT_IS.sub("", rest))) - COMMON
    answered = _answer_words([earlier.last_reply, earlier.answer.value if earlier.answer else ""])
    if named <= answered:
        return False
    return (
        any(named == _answer_words(label) - COMMON for label in labels)
        or named <= _answer_words([*_choices([*tools])])
        or all(map(str.isdigit, named))
    )


def _choices(tools: JsonValue) -> Iterator[JsonValue]:
    """The names in definitions of tools, and the values that their schemas list."""
    if isinstance(tools, list):
        for part in tools:
            yield from _choices(part)
    elif isinstance(tools, dict):
        for key, part in tools.items():
            is_choice = key in ("name", "enum", "const") and not isinstance(part, dict)
            yield from [part] if is_choice else _choices(part)


def _offers_another(earlier: Exchange, rest: str) -> bool:
    """Whether what follows a denial is a restatement, or names a thing and says nothing of it."""
    if _RESTATEMENT.match(rest):
        return True
    task = _answer_words([earlier.input, earlier.answer.value if earlier.answer else ""]) - COMMON
    name = _IT_IS.sub("", rest)
    said = [word for word in words(name) if word != "please"]
    topic = [word for word in said if word in task and len(word) > 3]
    if _VERB.search(name) or (topic and _comments_on(topic[-1], name)):
        return False
    varies = bool(topic) and len(said) <= LONGEST_NAME and bool({*said} - task - COMMON)
    if name != rest:
        return varies and name.startswith("the ")
    return varies or bool(_INSTEAD.match(name))


def _comments_on(word: str, text: str) -> bool:
    """Whether the text goes on to say something of the word, as in "the lamp lights up"."""
    after = re.search(rf"\b{re.escape(word)} (?=\w)", text)
    return bool(after and not _QUALIFIER.match(text, after.end()))


def _plain(text: str) -> str:
    return plain(text).replace("\u2019", "'")


def is_dictated(new: Output, old: Output, earlier: Exchange, message: str) -> bool:
    """Whether the user said all that is new in `new`. If not, it is only the model's next guess."""
    told, news = _wanted(message), _answer_words(new.value) - _answer_words(old.value)
    return (
        type(new.value) is type(old.value)
        and bool(news & told)
        and news <= told | _answer_words(earlier.input)
    )


def keeps_the_tool(tool: str, others: Iterable[str], message: str) -> bool:
    """Whether the user names no other tool. Left free, a small model turns "off" into "on"."""
    return (_wanted(message) - {"the"}).isdisjoint(_answer_words([*others]) - _answer_words(tool))


def _wanted(message: str) -> set[str]:
    """The message's words, less those that it negates."""
    return set(words(re.sub(r"\b(not|nicht|pas)\b.*?(,|;|\bbut\b|$)", " ", plain(message))))


def _answer_words(answer: JsonValue) -> set[str]:
    if isinstance(answer, dict | list):
        parts = answer.values() if isinstance(answer, dict) else answer
        return {word for part in parts for word in _answer_words(part)}
    return set(words(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(answer))))
