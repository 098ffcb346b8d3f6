"""What word lists say of a new text. Callers log the result, so a list may be edited freely."""

# ruff: noqa: RUF001

import re

from habitd.store.events import Stance
from habitd.store.wording import COMMON, SHORT, length, plain, points_at_a_task, stance, words


def _any(*lists: str) -> str:
    """A pattern for any of these words. An underscore joins the words of a phrase."""
    found = sorted(" ".join(lists).split(), key=len, reverse=True)
    return f"(?:{'|'.join(found).replace('_', ' ')})"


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
_REFERS_TO_NOTHING = _any(
    "(?:time|day|date)_is_it (?:is|will)_it(?=_rain|_snow) it_i?s make_it (?:is|are)_there",
    r"there_(?:is|are|s) this(?=_morning|_evening|_week|_month|_year) too(?=_\w)",
)

_IS = _any(
    "is are is_kept are_kept lives lies hangs has_moved moved ist sind liegt liegen steht hängt",
    "lautet wohnt est sont se_trouve habite es son está están è sono si_trova é são estão fica",
    "ligt staat zijn är ligger er jest są leży je jsou лежит лежат находится стоит висит живёт",
    "ada είναι נמצא",
)
_NOW = _any("now currently actually jetzt nun maintenant désormais ahora ora agora nu teraz теперь")
_AT = _any(
    "in on at under behind inside next_to by to im am auf unter hinter neben bei um dans sur sous",
    "derrière à au en debajo_de bajo nel nella nello sul sulla sotto no na em op onder i på w we",
    "pod v в во на под за у di στο στη στην στον",
)
_THE = _any("the a an my our der die das dem den le la les l el los las il lo o de het")
_IF = _any("if when unless wenn falls si quand cuando quando jeśli если когда")
_AND = _any("that which who for from and but or during until with für und oder pour et para y и")
_ATTRIBUTE = _any("name password passwort code colou?r address email favou?rite language currency")
_VAGUE = _any("answer label reply result output right correct antwort réponse respuesta")
_PLACE = rf"(?P<at>{_AT}) (?P<the>{_THE}[ '’])?"
_VALUE = rf"(?P<value>.+?)(?P<rest>,.*| (?:{_AT}|{_IF}|{_AND}) .*)?"
_NO_VERB = "(?<![юь])(?<![еиюяа]т)(?<![аие]й)(?<![еи]м)(?<!те)"  # by its ending, in Russian
_HARMONY = r"(?:[aıou][^\Waeiou]*(?=da)|[eiöü][^\Waeiou]*(?=de))"  # before Turkish for "in"
_FACTS = (
    rf"(?P<subject>.+?) (?:{_NOW} )?{_IS} (?:{_NOW} )?(?:{_PLACE})?{_VALUE}",
    rf"(?:i|we) (?:{_NOW} )?(?:keep|store|put) (?P<subject>.+?) {_PLACE}{_VALUE}",
    rf"(?P<subject>(?:i|we) (?:live|work)) {_PLACE}{_VALUE}",
    rf"(?P<subject>set .+?|.+? (?:open|close|start|end)s?) (?P<at>to|at) (?=\d){_VALUE}",
    rf"(?P<subject>(?:[а-яё]+{_NO_VERB} ){{1,3}}?)(?:{_NOW} )?(?P<at>в|во|на|под|за) {_VALUE}",
    rf"(?P<subject>.+?) (?P<at>ở|في|تحت) {_VALUE}",
    r"(?P<subject>.+) (?P<value>\S+) (?P<at>में) हैं?।?",
    r"(?P<subject>.+) (?P<at>on) (?P<value>\w+)(?:ss|ll)[aä]",
    rf"(?P<subject>\w+ .+) (?P<value>\w*{_HARMONY})(?P<at>d)[ae]",
    r"(?P<subject>[^请請,]{2,}?)(?:现在|現在)?放?(?P<at>在)(?P<value>[^,]{1,4}|[^,]+[里裡上下中内])",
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
    return length(input) <= SHORT and bool(points or COMMON.issuperset(words(input)))


def stance_to_log(text: str, input: str | None = None) -> Stance:
    """The `stance` of an owner's new note. `input` is that of the task that it comments on."""
    topic, affirms = stance(text)
    fact = _fact(text, input or "") if affirms and len(text) <= LONGEST_FACT else None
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
    parts = found.groupdict("")
    subject = " ".join(words(parts["subject"])).removeprefix("the ")
    if re.search(rf"\b{_IF}\b", subject) or not (kind := _kind(text, subject, parts)):
        return None
    # A comment's subject means what its task says: "the total" of order 7, "the key" of the car.
    vague = points_at_a_task(subject) or re.search(_VAGUE, subject)
    own = sorted(set(words(input)) - COMMON - set(words(subject)))
    of = " ".join(word for word in own if vague or word.isdigit())
    return "|".join((subject, kind, parts.get("rest", ""), of)), parts["value"]


def _kind(text: str, subject: str, parts: dict[str, str]) -> str | None:
    """What a value tells of its subject. A meeting may be "on Monday", "at 9" and "in the hall"."""
    at, value = parts["at"], parts["value"]
    if re.search(rf"\b{_ATTRIBUTE}$|\bfavou?rite\b", subject) and not at:
        return "attribute" if length(value) <= 2 or re.search(r"[\d@]", value) else None
    if re.match(r"\W?\d", value) or (not at and re.fullmatch(r"\S*\d\S*", value)):
        return f"{at} number {re.sub(r'[0-9.,: ]|[ap]m', '', value) if ' ' in value else ''}"
    if at:
        return "place" if parts.get("the") or at in ("im", "nel", "nella") else at
    is_name = re.fullmatch(r"(?i:my|our|the) .+ is(?: now)?(?: [A-Z][\w.]*)+\W*", text)
    return "name" if is_name else None
