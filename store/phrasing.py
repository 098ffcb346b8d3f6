"""What word lists say of a new text. Callers log the result, so a list may be edited freely."""

# ruff: noqa: RUF001

import re
from collections import defaultdict

from habitd.store.events import Stance
from habitd.store.wording import COMMON, SHORT, length, plain, points_at_a_task, stance, words
from habitd.store.wording import alternation as _any

_REFERS = _any(
    "it its them they their that those this these he him his she her there one same again too also",
    "instead other what_about how_about ihn ihm seine? dort davon dazu damit wieder nochmal auch",
    "stattdessen mach_es ça cela celui celle aussi encore eso esa ese también otra_vez isso também",
    "anche quello quella hem ook weer ją też znowu его её ее их это там тоже снова опять",
    "onu bunu tekrar",
)
_REFERS_UNSPACED = _any(
    "它 (?<!其)他 她 那个 这个 那里 再 也 呢 それ その あれ そこ もう一度 มัน นั้น อีก 그거 그것 다시"
)
_FOLLOW_UP = rf"\b{_REFERS}\b|^{_any('and und et y и а')}\b"
_ATTACHED = r"^\W*(?:\w+-(?:le|la|les)|\w*[áéíóú]\w+[ae]l[oa]s?)\b"  # éteins-le, apágalo
_NO_NOUN = _any("on off up down out back to in for with at and or is was now please one instead")
_REFERS_TO_NOTHING = _any(
    "(?:time|day|date)_is_it (?:is|will)_it(?=_rain|_snow) it_i?s make_it (?:is|are)_there",
    r"there_(?:is|are|s) too(?=_\w)",
    rf"(?:this|these|one)(?=_(?!{_NO_NOUN}\b)\w)",
)

# Verbs in the singular only: peanuts "are" in many dishes at once.
_LIVES = _any("live lives wohnt habite vive mieszka живёт")
_LIES = _any("leży wisi лежит находится стоит висит")
_IS_WITH_ARTICLES = _any(
    "is is_kept lies hangs has_moved moved ist liegt steht hängt lautet est se_trouve es está è",
    "si_trova é fica ligt staat είναι",
)
_IS = f"(?P<verb>{_LIVES}|{_LIES}|{_IS_WITH_ARTICLES}|{_any('är ligger er jest je ada')})"
_NOW = _any("now currently actually jetzt nun maintenant désormais ahora ora agora nu teraz теперь")
_AT = _any(
    "in on at under behind inside next_to by to im am auf unter hinter neben bei um dans sur sous",
    "derrière à au en debajo_de bajo nel nella nello sul sulla sotto no na em op onder i på w we",
    "pod v в во на под за у di στο στη στην στον",
)
_AT_THE = _any("im au nel nella nello sul sulla no na στο στη στην στον")
_BESIDE = _any("next_to by neben bei")  # a thing is beside one place while it is in another
_THE = _any("the my our der die das dem den le la les l el los las il lo o de het")
_DEFINITE = (
    rf"(?:{_THE}|{_any('your meine? unsere? mon ma notre mi nuestr[oa] mijn το η ο')}|\w+ s) "
)
_ROOM = _any("garage cantina cucina soffitta ufficio bagno macchina")  # Italian omits the article
_DAY = _any(
    r"(?:mon|tues|wednes|thurs|fri|satur|sun)day (?:mon|diens|donners|frei|sams|sonn)tag mittwoch"
)
_NO_PLACE = _any(  # times, and what one thing can be in several of
    "morning afternoon evening night weekend week month summer winter spring autumn sommer été",
    "hiver matin soir mañana tarde noche team choir club band board committee group class list",
    "category menu database report website app newsletter phone way chor verein urlaub équipe",
    "equipo coro lista liste",
)
_IF = _any("if when unless wenn falls si quand cuando quando jeśli если когда")
_NOT = _any("não non не không tidak δεν 不 没")
_AND = _any("that which who for from and but or during until with für und oder pour et para y и")
_ATTRIBUTE = _any("name password passwort code colou?r address email favou?rite language currency")
_VAGUE = _any("answer label reply result output right correct antwort réponse respuesta")
_PLACE = rf"(?P<at>{_AT}) (?P<the>{_THE}[ '’])?"
_VALUE = rf"(?P<value>.+?)(?: {_NOW})?(?P<rest>,.*| (?:{_AT}|{_IF}|{_AND}) .*)?"
_NO_VERB = "(?<![юь])(?<![еиюяа]т)(?<![аие]й)(?<![еи]м)(?<!те)"  # by its ending, in Russian
_LOCATIVE = r"(?:\w+ )?(?:\w+(?:е|[ая]х|ии|[ое]м|[ое]й)|шкафу|саду|углу|полу)"  # in Russian
_HARMONY = r"(?:[aıou][^\Waeiou]*(?=da)|[eiöü][^\Waeiou]*(?=de))"  # before Turkish for "in"
_FACTS = (
    rf"(?P<subject>.+?) (?:{_NOW} )?{_IS} (?:{_NOW} )?(?:{_PLACE})?{_VALUE}",
    rf"(?:i|we) (?:{_NOW} )?(?P<verb>keep|store|put) (?P<subject>.+?) {_PLACE}{_VALUE}",
    rf"(?P<subject>set .+?|the .+? (?:open|close|start|end)s) (?P<at>to|at) (?=\d){_VALUE}",
    rf"(?P<subject>(?:[а-яё]+{_NO_VERB} ){{1,3}}?)(?:{_NOW} )?(?P<at>в|во|на|под|за) {_VALUE}",
    r"(?P<subject>.+?) (?P<at>ở) (?:trong|trên|dưới) (?P<value>\w+(?: \w+){,2})",
    r"(?P<subject>.*ال.+?) (?P<at>في|تحت) (?P<value>ال\w+)",
    r"(?P<subject>.+) (?P<value>\S+) (?P<at>में) है।?",
    r"(?P<subject>.+) (?P<at>on) (?P<value>\w+)(?:ss|ll)[aä]",
    rf"(?P<subject>\w+ .+) (?P<value>\w*{_HARMONY})(?P<at>d)[ae]",
    r"(?P<subject>[^请請,]{2,}?)(?:现在|現在)?放?(?P<at>在)(?P<value>[^,]+(?:[里裡内库庫房室]|(?<![早晚])[上下]))",
    r"(?P<subject>[^,]*(?:码|碼|名字|地址|电话|電話|邮箱))(?:现在|現在)?(?P<at>是)(?P<value>[^,]+)",
    r"(?P<subject>.+?)は、?(?:今は?)?(?P<value>[^、]+)(?P<at>に)(?:置いて)?(?:あります|ある)",
    r"(?P<subject>.*(?:パスワード|番号|名前|住所))(?P<at>は)(?P<value>[^、]+?)(?:です|だ)?",
    r"(?P<subject>.+?)[은는] (?P<value>.+)(?P<at>에) 있\w+",
    r"(?P<subject>.+?)(?P<at>อยู่)(?=ใน|ที่|บน|ใต้)(?P<value>\S+)",
)
LONGEST_FACT = 200  # characters


def is_follow_up(input: str) -> bool:
    """Whether a short message points back, as "turn it off" does, or says next to nothing."""
    said = re.sub(rf"\b{_REFERS_TO_NOTHING}\b", "", " ".join(words(input)))
    points = re.search(_FOLLOW_UP, said) or re.search(_REFERS_UNSPACED, input)
    points = points or re.search(_ATTACHED, plain(input))
    return length(input) <= SHORT and bool(points or COMMON.issuperset(words(input)))


def stance_to_log(text: str, input: str | None = None) -> Stance:
    """The `stance` of an owner's new note. `input` is that of the task that it comments on."""
    topic, affirms = stance(text)
    states = affirms or re.search(r"\b(?:está|fica) no ", plain(text))  # Portuguese for "in the"
    fact = _fact(text, input or "") if states and len(text) <= LONGEST_FACT else None
    slot, value = fact or (None, None)
    pointing = points_at_a_task(topic)
    return Stance(topic=topic, affirms=affirms, points_at_task=pointing, slot=slot, value=value)


def _fact(text: str, input: str) -> tuple[str, str] | None:
    """The slot and value of one sentence such as "the key is in the shed" or "the code is 12".

    A slot holds one value at a time. "Ann is allergic to nuts" has none, as she may be to milk too.
    """
    found = next(filter(None, (re.fullmatch(fact, plain(text)) for fact in _FACTS)), None)
    if not found or re.search(r"\w{3}[.;!?] |。", found[0]):
        return None
    parts = defaultdict(str, found.groupdict(""))
    subject = " ".join(words(parts["subject"]))
    if re.search(rf"\b(?:{_IF}|{_NOT})\b", subject) or not (kind := _kind(text, subject, parts)):
        return None
    subject, rest = subject.removeprefix("the "), parts["rest"]
    if kind == "place" and re.fullmatch(rf"(?:,? {_AT} {_THE} \w+)+", rest):
        rest = rest if re.search(rf"\b{_NO_PLACE}\b", rest) else ""  # "on the hook" adds detail
    # A comment's subject means what its task says: "the total" of order 7, "the key" of the car.
    vague = points_at_a_task(subject) or re.search(_VAGUE, subject)
    own = sorted(set(words(input)) - COMMON - set(words(subject)))
    of = " ".join(word for word in own if vague or word.isdigit())
    return "|".join((subject, kind, rest, of)), parts["value"]


def _kind(text: str, subject: str, parts: dict[str, str]) -> str | None:
    """What a value tells of its subject, or None if the subject may have several such values.

    A meeting is "on Monday", "at 9" and "in the hall" at once, so these are three kinds.
    """
    verb, at, value = parts["verb"], parts["at"], parts["value"]
    if at in ("是", "は"):
        return "attribute"
    if re.search(rf"\b{_ATTRIBUTE}$|\bfavou?rite\b", subject) and not at:
        return "attribute" if length(value) <= 2 or re.search(r"[\d@]", value) else None
    if re.fullmatch(_LIVES, verb):
        return "home" if at and _is_capitalised(value, text) else None
    if not _is_definite(subject, verb):
        return None
    if re.match(r"\W?\d", value) or (not at and re.fullmatch(r"\S*\d\S*", value)):
        return f"{at} number {re.sub(r'[0-9.,: ]|[ap]m', '', value) if ' ' in value else ''}"
    if not at:
        return "name" if re.match(r"(?:dr|mr|mrs|ms|prof|herr|frau)\b", value) else None
    if re.fullmatch(_DAY, value):
        return "day"
    return "place" if _is_place(text, parts) else None


def _is_definite(subject: str, verb: str) -> bool:
    """Whether a subject is one certain thing. With no articles, "spare key" is and "gluten" not."""
    if _has_articles(verb):
        return bool(re.match(_DEFINITE, subject) or (verb in ("está", "é") and subject[:2] == "a "))
    if verb in ("är", "er", "ligger"):  # the article is an ending
        return subject.endswith(("n", "et"))
    plural = re.search(r"(?:[ыи]|l[ae]r)$", subject)
    return not plural and (length(subject) >= 2 or bool(re.fullmatch(_LIES, verb)))


def _is_place(text: str, parts: dict[str, str]) -> bool:
    """Whether a value is one certain place: "in the shed", but not "in charge" or "in the team"."""
    verb, at, value = parts["verb"], parts["at"], parts["value"]
    if re.fullmatch(_BESIDE, at) or re.search(rf"\b{_NO_PLACE}\b", value):
        return False
    if re.fullmatch("[а-я]+", at):
        return bool(re.fullmatch(_LOCATIVE, value))
    if not _has_articles(verb):
        return not verb or len(words(value)) == 1
    if verb in ("ist", "liegt", "steht", "hängt") and not _is_capitalised(value.split()[-1], text):
        return False  # "im Mai geschlossen" does not end in a noun
    if at == "in" and value.endswith(" table"):
        return False
    certain = parts["the"] or re.fullmatch(_AT_THE, at) or re.fullmatch(rf"{_ROOM}|\w+ \d+", value)
    return bool(certain) and length(value) <= 3


def _has_articles(verb: str) -> bool:
    return bool(re.fullmatch(f"{_IS_WITH_ARTICLES}|keep|store|put", verb))


def _is_capitalised(phrase: str, text: str) -> bool:
    capitalised = " ".join(word for word in text.split() if word[0].isupper())
    return set(words(phrase)) <= set(words(capitalised))
