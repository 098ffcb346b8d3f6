"""What the words of a comment or a question, in English or German, say about a query."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from habitd.daemon.text import same_word, unslug
from habitd.store.wording import COMMON, words


def _any_of(listed: str) -> frozenset[str]:
    return frozenset(words(listed))


AVERAGE = _any_of(
    "average avg mean durchschnitt durchschnittlich durchschnittliche durchschnittlichen"
    " durchschnittlicher schnitt mittlere"
)
EXTREME = _any_of(
    "highest lowest most least best worst top largest smallest biggest maximum minimum max min"
    " höchste höchsten niedrigste niedrigsten größte größten kleinste kleinsten meiste meisten"
    " wenigsten beste besten geringste geringsten"
)
COUNTING = _any_of("many number count counts distinct viele anzahl zahl")
ARITHMETIC = _any_of(
    "sum total times minus plus divided multiplied difference ratio share percent percentage"
    " summe mal geteilt abzüglich differenz anteil prozent"
)
EXCLUDING = _any_of(
    "not non no outside except excluding without nicht kein keine keinen ohne außerhalb außer"
)
DROPPING = _any_of(
    "exclude excludes excluded ignore ignores ignored skip never leave minus less nie niemals"
    " abzüglich ausschließen ignorieren ignoriere"
)
RESTRICTING = EXCLUDING | DROPPING | {"only", "nur"}
GROUPING = _any_of("per each every by pro je nach jede jeder jedes jeden")
PLACING = _any_of("in from for of at among aus für von vom bei im")
ARTICLES = _any_of(
    "a an the our my der die das den dem des ein eine einen einem einer unser unsere unseren"
)
COMPARING = _any_of(
    "over above under below more less least most exceeds exceeding greater higher lower than"
    " über unter mehr weniger mindestens höchstens als"
)
TIMES = _any_of(
    "january february march april may june july august september october november december januar"
    " februar märz mai juni juli oktober dezember today yesterday day days week weeks month months"
    " quarter year years daily weekly monthly yearly q1 q2 q3 q4 heute gestern tag tage tagen woche"
    " wochen monat monate monaten monats quartal jahr jahre jahren jahres"
)
_NUMBERS = [
    words("zero one two three four five six seven eight nine ten eleven twelve"),
    words("null eins zwei drei vier fünf sechs sieben acht neun zehn elf zwölf"),
]
FUNCTION_WORDS = COMMON.union(
    *(AVERAGE, EXTREME, COUNTING, EXCLUDING, PLACING, ARTICLES, COMPARING, TIMES, *_NUMBERS),
    words(
        "much show list give tell get find name names each every per total overall sum altogether"
        " last next past since before after until between during far ever currently now right made"
        " make got come comes came live lives placed bring brought generate generated euro euros"
        " eur dollars down broken grouped sorted first those these whose only just"
        " wie was wer wo wann welche welcher welches welchen welchem viel hoch groß ist sind war"
        " waren hat haben hatte hatten gibt gab es wir uns ich mir zeige zeig nenne liste gib alle"
        " aller allen jede jeder jedes jeden pro je nach mit und oder am an auf zu zum zur"
        " insgesamt gesamt gesamte gesamten letzte letzten letztes letzter diese diesem diesen"
        " dieses dieser seit vor bis zwischen bitte gemacht beträgt betrug lautet kommen"
        " wurde wurden nur"
    ),
)

_OPENING = (
    r"(?:(?:no|nein|wrong|falsch|note|remember|merke|careful|achtung|please|bitte|here|hier"
    r"|for us|bei uns|für uns|in our \w+|from now on|ab jetzt)\b[\s,:!-]*)*"
)
_TERM = r"(?P<term>[^,:=]{2,60}?)"
_DEFINING = [
    re.compile(rf"{_OPENING}{shape}", re.IGNORECASE)
    for shape in (
        rf"(?:when(?:ever)?|if) \w+ (?:says?|asks? (?:for|about)|writes?) {_TERM}(?:,| (?:I|we) )",
        rf"wenn \w+ (?:nach |von )?{_TERM} (?:sag|frag|schreib|sprech|red)\w+",
        rf"by {_TERM},? (?:I|we) (?:always )?mean",
        rf"(?:mit|unter|als) {_TERM} (?:mein|versteh|gilt|gelt|zähl|ist |sind )",
        rf"(?:define|treat|count|calculate|compute|read) {_TERM} as ",
        r".*\b(?:counts? as|(?:is|are) called|we call (?:that|them|those|it)|nennen wir"
        rf"|(?:gilt|gelten|zählt|zählen) als) {_TERM}(?:$|,| (?:if|when|once) )",
        r"(?:\w+ )?(?P<noun>\w+) (?:is|are|ist|sind) (?:only |nur )?(?!counted|one)(?P<term>[\w-]+)"
        r",? (?:only )?(?:if|when|once|wenn|sobald) ",
        rf"(?:for|für|beim?) {_TERM}(?:,| (?:use|only|always|nur|immer|zähl\w+) )",
        rf"{_TERM}\s*(?:[=:]| (?:is|are|means?|refers?|stands?|equals?|counts?|includes?|excludes?"
        r"|covers?|takes?|has|have|should|must|never|only|always|does|ist|sind|hei(?:ß|ss)(?:t|en)"
        r"|bedeute[tn]|meint|steht|umfasst|zählt|zählen|hat|haben|berechnet|ergibt)\b)",
    )
]
_KIND_OF_ROW = re.compile(
    r"(?i)\b(?:(?:is|are|means?) (?:an?|one|any\w*|every\w*|some\w+|those)|who|whose"
    r"|(?:ist|sind) (?:eine?r?|jede[rs]?|jemand|wer|alle))\b"
)


@dataclass(frozen=True)
class Wording:
    """A text's folded words. One that has been accounted for is blank."""

    text: str
    said: tuple[str, ...]

    @classmethod
    def of(cls, text: str) -> "Wording":
        return cls(text, words(re.sub(r"(?<=\d)[,.'](?=\d{3}\b)", "", text[:2000])))

    def has(self, any_of: Collection[str]) -> bool:
        return any(word in any_of for word in self.said)

    def find(self, phrase: str) -> range | None:
        """The places of the phrase's words, with any endings."""
        wanted = words(phrase)
        for start in range(len(self.said) - len(wanted) + 1 if wanted else 0):
            if all(map(same_word, wanted, self.said[start:])):
                return range(start, start + len(wanted))
        return None

    def before(self, phrase: str) -> str:
        """The word in front of the phrase, articles aside."""
        earlier = self.said[: place.start] if (place := self.find(phrase)) else ()
        return next((word for word in reversed(earlier) if word and word not in ARTICLES), "")

    def without(self, phrases: Iterable[str]) -> "Wording":
        rest = self
        for phrase in phrases:
            while place := rest.find(phrase):
                said = ("" if at in place else word for at, word in enumerate(rest.said))
                rest = Wording(self.text, tuple(said))
        return rest

    def names(self, identifier: str) -> bool:
        """Whether it has a word of a table's or column's name."""
        return any(map(self.find, name_words(identifier)))

    def states(self, value: str) -> bool:
        """Whether it has the text or a near spelling, or the number, also in hundredths."""
        if re.fullmatch(r"\d+(\.\d+)?", value):
            return any(float(value) in (n, n * 100, n / 100) for n in self._numbers())
        if dated := re.match(r"\d{4}\b", value):
            return dated[0] in self.said
        if span := re.fullmatch(r"[-+](\d+) \w+", value):
            return self.states(span[1])
        near = (SequenceMatcher(None, value.casefold(), word).ratio() > 0.8 for word in self.said)
        return bool(self.find(value)) or any(near)

    @property
    def is_about_time(self) -> bool:
        return self.has(TIMES) or any(re.fullmatch(r"(19|20)\d\d", word) for word in self.said)

    @property
    def content(self) -> list[int]:
        """The places of the words that are neither function words nor numbers."""
        places = enumerate(self.said)
        return [at for at, word in places if word[:1].isalpha() and word not in FUNCTION_WORDS]

    def _numbers(self) -> set[float]:
        spelt = {row.index(word) for row in _NUMBERS for word in self.said if word in row}
        decimals = re.findall(r"\d+[.,]\d\d?\b", self.text)
        figures = [*decimals, *(n for word in self.said for n in re.findall(r"^\d+", word))]
        return {*spelt, *(float(figure.replace(",", ".")) for figure in figures)}


def name_words(identifier: str) -> list[str]:
    return [word for word in words(unslug(identifier)) if word not in COMMON and word != "id"]


def defined_terms(comment: str) -> list[tuple[tuple[str, ...], str]]:
    """For each sentence that reads as a definition, the names that it defines, and the sentence."""
    found = []
    for sentence in re.split(r"[.;!?](?:\s+|$)|\n", comment[:2000]):
        bare = re.sub(r"""["“”„«»`]|(?<!\w)['\u2018\u201a]|['\u2018\u2019](?!\w)""", "", sentence)
        for match in filter(None, (shape.match(bare.strip()) for shape in _DEFINING)):
            named = re.split(r" (?:for|für) ", match["term"])[0]
            names = re.split(r"\b(?:or|oder|aka|bzw)\b|[(/]", named)
            names = [f"{named} {match['noun']}", named] if "noun" in match.groupdict() else names
            if terms := tuple(filter(None, (_trimmed(words(name)) for name in names))):
                found.append((terms, sentence))
                break
    return found


def describes_rows(sentence: str) -> bool:
    """Whether it reads as "a regular is someone who ...", and not as a formula."""
    return bool(_KIND_OF_ROW.search(sentence))


def _trimmed(said: Sequence[str]) -> str:
    """The words of a term, without the articles around it. Empty if they cannot be one."""
    filler = ARTICLES | _any_of("term word wort begriff always immer here hier for us bei uns")
    kept = [at for at, word in enumerate(said) if word not in filler]
    term = said[kept[0] : kept[-1] + 1] if kept else ()
    return " ".join(term) if len(term) <= 5 and not COMMON.issuperset(term) else ""
