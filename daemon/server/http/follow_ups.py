"""Whether a chat message corrects the last answer, and what it asks for. In doubt, it does not."""

import re
from collections.abc import Iterable

from pydantic import JsonValue

from habitd.daemon.agent.messages import Exchange
from habitd.store.outputs import Output, Text
from habitd.store.wording import COMMON, plain, words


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
_COPULA = _any_of(r"is, are, was, were, \w+'s, ist, sind, est, es, está, è")
# Opens the name of a thing or a place, which stands in for the one in the answer.
_INSTEAD = _any_of(
    r"""the, an?, my, our, in, on, at, to, for, from, with, not, only, \d+,
    der, die, das, den, im, nicht, le, la, les, l'\w+, dans, pas, el, los, las, en, il, de, het"""
)
# Opens a statement or an order that gives the right answer.
_RESTATEMENT = _any_of(
    r"""(it|that|this|the answer)('s| is| was)(?= \S+( \S+)?$), ((it|that|this) )?should be,
    i (said|asked for|wanted|mean), (turn|switch|set|make|use|put|send|play|open|close|try)(?= )"""
)


def corrects(earlier: Exchange, message: str) -> bool:
    """Whether the message says that the last answer was wrong, or denies it and offers another.

    After a question or an offer, a denial is an answer to that.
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
    return not (_ASSENT.search(rest) or _SPEAKER.search(rest)) and _offers_another(earlier, rest)


def _offers_another(earlier: Exchange, rest: str) -> bool:
    """Whether what follows a denial is a value, a restatement, or about the task's own words."""
    task = _answer_words([earlier.input, earlier.answer.value if earlier.answer else ""])
    return bool(
        len(words(rest)) == 1
        or (_INSTEAD.match(rest) and not _COPULA.search(rest))
        or _RESTATEMENT.match(rest)
        or any(len(word) > 3 and word in task for word in set(words(rest)) - COMMON)
    )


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
