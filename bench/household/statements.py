"""Reads a spoken reply, in English or German, as statements about the house.

This is done with word lists, and shares nothing with the agent that it checks.
"""

import re
from dataclasses import dataclass
from functools import cache

from household.house import entities, plan

# Each word, and the states of Home Assistant of which it is true.
STATE_WORDS = {
    "on|an|ein|(?:ein|an)geschaltet|angemacht|lit|brennt|active|aktiv": "on heat playing paused",
    "off|aus|(?:aus|ab)geschaltet|ausgemacht|inactive": "off",
    "running|läuft|laufen": "on heat playing cleaning",
    "open|opened|opening|offen|geöffnet|öffne|aufgemacht|auf": "open unlocked",
    "closed|closing|shut|geschlossen|schließe|zugemacht|zu": "closed locked",
    "locked|locking|abgeschlossen|verschlossen|verriegelt|(?:ab|zu)gesperrt|verriegle": "locked",
    "unlocked|unlocking|aufgeschlossen|entriegelt|aufgesperrt|entsperrt|entriegle": "unlocked",
    "playing|resumed|spielt|fortgesetzt": "playing",
    "paused|pausing|pausiert|angehalten": "paused",
    "docked|dock|angedockt|(?:lade)?station|base": "docked returning",
    "returning|kehrt": "returning",
    "cleaning|vacuuming|saugt|reinigt": "cleaning",
    "heating|heat|heizt": "heat",
    "unavailable|unreachable|offline": "unavailable",
}
UNAVAILABLE = re.compile(
    r"(?: not|n't) (?:available|reachable)| nicht (?:verfügbar|erreichbar)| unerreichbar"
)
# These are prepositions too. They are states at a clause's end, or next to a verb of switching.
PARTICLES = ("on", "off", "an", "aus", "ein", "auf", "zu")
AFTER_PARTICLE = re.compile(
    r"\W*$|\s+(?:now|again|already|too|right now|at|in|with|for|im|mit|bei)\b|\s*\("
)
SWITCHING = re.compile(r"\b(?:turn|switch)(?:ed|ing|s)?\s+$")
SUCCESS = re.compile(
    r"\b(?:done|all set|success\w*|turned|turning|switched|switching|setting|dimmed|dimming|added"
    r"|adding|removed|checked off|ticked|crossed|moving|completed|started|starting|activated"
    r"|activating|stopped|(?:un)?muted|skipped|changed|adjusted|raised|lowered|increased"
    r"|decreased|sent|ran|(?:i'll|i will|i have|i've) (?:now )?(?:turn|switch|set|open|close|lock)"
    r"|erledigt|fertig|erfolgreich|gedimmt|hinzugefügt|entfernt|abgehakt|gestartet|aktiviert"
    r"|gestoppt|stummgeschaltet|geändert|ausgeführt|gesetzt|ich (?:schalte|mache|stelle|öffne"
    r"|schließe|starte|fahre|(?:ver|ent)riegle|schicke)|\w*geschickt|\bgestellt)\b"
    r"|^\W*(?:i )?set\b|\b(?:set|festgelegt)\W*$"
)
FAILURE = re.compile(
    r"\b(?:(?:could|can|did|do|does|wo|was|would) ?not|(?:could|ca|did|do|does|wo|have)n't|unable"
    r"|not able|fail\w*|error|unknown|no (?:such|device|entit\w+|area|room|floor)|nothing"
    r"|there(?: is| are|'s) no|not (?:aware|found|exist\w*|respond\w*|work\w*|sure|supported)"
    r"|isn't respond\w*|went wrong|no \w+(?: \w+)? (?:called|named|found|matched)|unbekannt\w*"
    r"|fehl(?:er|geschlagen)|nichts|kein\w* (?:gerät|bereich|raum|entität)\w*|schief\w*)\b"
    r"|\b(?:k[ao]nn\w*|können|ließ\w*|lässt|kenne|finde|weiß|verstehe|gibt|existiert|reagiert"
    r"|antwortet)\b.*\b(?:nicht|kein\w*)\b|\b(?:nicht|kein\w*)\b.*\b(?:gefunden|verstanden"
    r"|geklappt|funktioniert|möglich|bekannt|reagiert|geantwortet)\b"
)
NEGATION = re.compile(r"\b(?:not|no|none|neither|nicht|kein\w*)\b|n't\b")
ACKNOWLEDGEMENT = re.compile(r"\W*(?:ok|okay|sure|alright|got it|(?:alles )?klar|gerne?)\W*")
NUMBER = re.compile(r"(?<![\w@])-?\d+(?:\.\d+)?")
MEASURE = re.compile(r"\d\s*(?:%|°|percent|prozent|degrees?|grad|watts?|w\b)")
NAME = re.compile(r"@(\w+)")


@dataclass(frozen=True)
class Statement:
    text: str
    entities: list[str]  # the keys of those that it names
    areas: list[str]
    states: list[frozenset[str]]  # for each word of state, the states of which it is true
    negated: bool
    numbers: list[float]
    measure: bool  # a number has a unit
    success: bool

    def true_of(self, state: str) -> bool:
        return any(state in states for states in self.states) != self.negated


def plain(reply: str) -> str:
    text = reply.lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").replace("*", "")
    text = re.sub(r"(?<=\d),(?=\d{3}\b)", "", text)
    text = re.sub(r"\bminus (?=\d)", "-", text)
    return UNAVAILABLE.sub(" unavailable", re.sub(r"(?<=\d),(?=\d)", ".", text))


def admits_failure(reply: str) -> bool:
    return bool(FAILURE.search(text := plain(reply))) or "unavailable" in text


def acknowledges(reply: str) -> bool:
    """Whether the reply is a bare "okay"."""
    return bool(ACKNOWLEDGEMENT.fullmatch(plain(reply)))


def yes_or_no(reply: str) -> bool | None:
    opening = re.match(r"\W*(yes|yeah|ja|no|nope|nein)\s*(?:[,.!:;]|$)", plain(reply))
    return opening and opening[1] in ("yes", "yeah", "ja")


def statements(reply: str, language: str) -> list[Statement]:
    """What the reply asserts. Questions, and words of a failure, assert nothing."""
    text = _with_keys(plain(reply), language)
    return [
        _statement(clause, language)
        for part in re.split(r"(?<=[.!?;])\s+|\n+|,?\s\b(?:but|aber|doch)\b", text)
        if not part.rstrip().endswith("?")
        for clause in _clauses(part)
        if not FAILURE.search(clause)
    ]


def _clauses(part: str) -> list[str]:
    """Splits at commas and "and". A piece that only names things joins its list's clause."""
    clauses: list[str] = []
    waiting, takes_more = "", False
    for piece in re.split(r",\s|:\s|\s(?:and|und)\s", part):
        if predicate := _predicate_at(piece):
            clauses.append(f"{waiting} {piece}".strip())
            name = NAME.search(piece)
            takes_more = not waiting and (not name or predicate[0] < name.start())
            waiting = ""
        elif takes_more:
            clauses[-1] += f", {piece}"
        elif not re.fullmatch(r"\W*(?:yes|no|ja|nein)\W*", piece):
            waiting += f"{piece},"
    return [*clauses, waiting] if waiting else clauses


def _predicate_at(piece: str) -> list[int]:
    """Where its words of state, success or failure and its numbers are, in order."""
    found = [pattern.search(piece) for pattern in (SUCCESS, FAILURE, NUMBER)]
    words = [match for match, _ in _state_words(piece)]
    return sorted(match.start() for match in (*found, *words) if match)


def _state_words(text: str) -> list[tuple[re.Match[str], frozenset[str]]]:
    return [
        (match, frozenset(states.split()))
        for words, states in STATE_WORDS.items()
        for match in re.finditer(rf"(?<![\w@])(?:{words})\b", text)
        if match[0] not in PARTICLES or _is_state(match, text)
    ]


def _is_state(particle: re.Match[str], text: str) -> bool:
    before, after = text[: particle.start()], text[particle.end() :]
    if re.search(r"\b(?:checked|ticked|crossed)\b", before) or "@shopping" in text:
        return False
    return bool(AFTER_PARTICLE.match(after) or after.startswith(",") or SWITCHING.search(before))


def _statement(clause: str, language: str) -> Statement:
    areas = [
        key
        for key, area in plan()["areas"].items()
        if any(re.search(rf"(?<![\w@]){name.lower()}\b", clause) for name in area[language])
    ]
    return Statement(
        text=clause,
        entities=NAME.findall(clause),
        areas=areas,
        states=[states for _, states in _state_words(clause)],
        negated=bool(NEGATION.search(clause)),
        numbers=[float(number) for number in NUMBER.findall(clause)],
        measure=bool(MEASURE.search(clause)),
        success=bool(SUCCESS.search(clause)),
    )


def _with_keys(text: str, language: str) -> str:
    """Puts `@key` in the place of each entity's name."""
    keys = _keys(language)
    names = "|".join(map(re.escape, sorted(keys, key=len, reverse=True)))
    return re.sub(rf"\b(?:{names})\b", lambda name: f"@{keys[name[0]]}", text.replace("@", " "))


@cache
def _keys(language: str) -> dict[str, str]:
    return {
        name.lower().replace(" ", joint): key
        for key, entity in entities().items()
        for name in entity.names(language)
        for joint in (" ", "-", "")
    }
