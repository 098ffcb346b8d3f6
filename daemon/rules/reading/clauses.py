"""Reads conditions from a clause such as "if it is over 500 euros and mentions a lawyer"."""

import re
from itertools import product

from habitd.daemon.fields import fields_of
from habitd.daemon.rules.effects import arguments_of
from habitd.daemon.rules.quantities import AMOUNT
from habitd.daemon.rules.reading import limits
from habitd.daemon.rules.reading.case import Case
from habitd.daemon.rules.reading.sentences import FOR, IF, NOT, QUOTE, UNLESS, Sentence, any_of
from habitd.daemon.rules.terms import has_term, stems
from habitd.store.rules import Condition, Meaning, Number, Words
from habitd.store.wording import words

Alternatives = list[list[Condition]]
"""A clause holds if all conditions of any one do. With none, it was not understood."""

_ARTICLE = any_of(
    "an? the any all every each some our my their this these those such",
    "de[rnms] die das ein(?:e[nmr]?)? alle jede[rsn]? unsere? meine?",
)
_ANYTHING = any_of(
    "(?:any|every|some)(?:thing|one|body) it they them stuff (?:that_)?(?:kind|sort)_of_things?",
    "things? ones? that which who there",
    "(?:e-?)?mails? messages? tickets? texts? inputs?",
    "requests? [ei]nquir(?:y|ies) questions? cases? reviews? tasks?",
    "repl(?:y|ies) answers? responses? customers? users? people i we you is are was be has have",
    "alles was etwas es sie ich jemand nachricht(?:en)? anfragen? antwort(?:en)? kunden? ist sind",
    "always immer please bitte field feld just only nur",
)
_BEARER = any_of(  # what a number or a date belongs to
    AMOUNT.replace("|", " "),
    "orders? invoices? bills? purchases? payments?",
    "claims? charges? bookings? groups? part(?:y|ies)",
    "dates? dated placed made bought quantity numbers? involv(?:es|ing) at by of from than ago old",
    "rechnung(?:en)? bestellung(?:en)? zahlung(?:en)? k[aä]ufe? datum",
    "von vom liegt beträgt geht um",
)
_LITERALLY = any_of(
    "(?:the_)?(?:key)?words? phrase contain(?:s|ing)? includ(?:es|ing) i_say mention(?:s|ing|ed)?",
    "says? writes? with nam(?:es|ing) appears? comes_up shows_up",
    "(?:das_)?(?:stich)?wort mit enthält erwähnt(?:_wird)? vorkommt kommt_vor auftaucht steht sage",
    "schreibt genannt(?:_wird)? fällt drin die_rede(?:_ist)?",
)
_ABOUT = any_of(
    "about regarding concerning related_to to_do_with involving re",
    "(?:geht_)?(?:es_)?um über zu[mr]? wegen (?:zum_)?thema betreffend",
)
_IS = any_of(
    "is are equals? says contains has (?:start|end)s_with set_to ist sind lautet enthält steht auf"
)
_SUBJECT = any_of(
    "i we they he she some(?:one|body) anyone people who (?:the|an?)_(?:customer|user|person)",
    "is are was has have wants? can asks? ich wir mir jemand wer man sich ist sind will hat wird",
)
_POINTS = any_of(  # a remark on one answer, which states no case
    "here this_(?:one|time) right correct",
    "wrong i_(?:think|guess|meant|said) actually rather better",
    "(?:any|every)thing_s?he sowas so_etwas why hier",
    "diesmal richtige? falsch eher ich_(?:denke|glaube|meinte)",
)
_RELATIVE = r"^(?:\w+,? ){1,3}(?:where|in which|wo|in de(?:nen|r|m)|bei denen) "
_ADDRESS = r"\S*@\S+\w|\b[\w-]+\.[a-z]{2,}\b"
_MOOD = r"(\w+(?:y|ed|ful|ive|ous|[ae]nt)|upset|rude|new) (?:customers?|people|users?|clients?)"
_OR = r"\s*(?:,?\s*\b(?:or|oder|bzw)\b\.?|,|/)\s*"
_AND = r",? (?:and|und|but|aber) "
_GERMAN = r"[äöüß]|\b(?:de[rnms]|die|das|ein\w*|oder|und|wenn|geht|bei|ich|alles|immer|zum?r?)\b"
_GERMAN_SUBJECT = (
    r"(?:ich|wir|mir|uns|er|sie|es|man|jemand|etwas|(?:de[rn]|die|das|eine?) [A-ZÄÖÜ]\w+)"
)
MOST_WORDS = 3  # of a term; more are a statement
MOST_ALTERNATIVES = 8


def read(clause: str, sentence: Sentence, case: Case) -> Alternatives:
    """An empty clause, or one such as "all mails", gives one alternative without conditions."""
    main, *exceptions = re.split(UNLESS, clause, maxsplit=1, flags=re.I)
    alternatives = _Reader(sentence, case).clause(main)
    for exception in exceptions:
        excepted = _Reader(sentence, case).clause(exception)
        if not excepted or any(len(one) != 1 for one in excepted):
            return []
        denied = [one.model_copy(update={"negated": not one.negated}) for [one] in excepted]
        alternatives = [one + denied for one in alternatives]
    return alternatives if len(alternatives) <= MOST_ALTERNATIVES else []


def limit_alone(sentence: Sentence, case: Case) -> Alternatives:
    """The sentence's comparison, with its field, whatever else the sentence says."""
    limit = limits.find(sentence.masked, case)
    return _Reader(sentence, case).in_field(limit, limit.rest)[0] if limit else []


def _trimmed(text: str, *patterns: str) -> str:
    filler = rf"(?>{'|'.join(patterns)}|[\s,:=?])++"
    return re.sub(rf"^{filler}|{filler}$", "", text, flags=re.I)


class _Reader:
    def __init__(self, sentence: Sentence, case: Case) -> None:
        self._sentence, self._case = sentence, case

    def clause(self, text: str) -> Alternatives:
        text = re.sub(rf"^\W*?{IF}", "", text, flags=re.I).strip(" ,:")
        text = re.sub(_RELATIVE, "", text, flags=re.I)
        if not _trimmed(text, _ARTICLE, _ANYTHING, FOR):
            return [[]]
        if re.search(rf"\b(?:like|similar to|wie) {QUOTE}", text, re.I):
            return []  # a likeness is for recall to find
        if limit := limits.find(text, self._case):
            return self._limited(limit)
        parts = re.split(_AND, text, maxsplit=1)
        if parts[1:] and any(map(self._is_exact, parts)) and all(map(self._is_clause, parts)):
            return _all_of(*map(self.clause, parts))
        if re.search(_POINTS, text, re.I) and not re.search(IF, self._sentence.masked, re.I):
            return []
        text = re.sub(
            r"^(is|are) ((?:the|an?) \w+|\w+) (?=\w)",
            lambda m: f"{m[2]} {m[1].lower()} ",
            text,
            flags=re.I,
        )
        if mood := re.fullmatch(_MOOD, text, re.I):
            text = f"the customer is {mood[1]}"
        return self._field(mood[0] if mood else text) or self._topic(text) or self._statement(text)

    def _limited(self, limit: limits.Limit) -> Alternatives:
        """What is left beside the limit is its field, what it measures, or a further condition."""
        own, *others = sorted(re.split(_AND, f" {limit.rest} "), key=lambda p: "  " not in p)
        head, _, tail = own.strip(" ").partition("  ") if own[1:2] != " " else ("", "", own)
        found, field = self.in_field(limit, own)
        head = " ".join(word for word in head.split() if not (field and has_term(word, field)))
        tail = tail if re.search(f"{QUOTE}|{_LITERALLY}|{_ABOUT}", tail, re.I) else ""
        about = _trimmed(
            f"{head} {tail}", IF, FOR, _ARTICLE, _ANYTHING, _BEARER, _LITERALLY, _ABOUT, _IS
        )
        subject = self.clause(about)
        if not (re.search(QUOTE, about) or self._is_in_input(subject)):
            subject = [[]]  # as in "if the room is colder than 16 degrees"
        return _all_of(found, subject, *map(self.clause, others))

    def in_field(self, limit: limits.Limit, beside: str) -> tuple[Alternatives, str]:
        """The limit, in the field that its unit or the words beside it name; and that field."""
        found: Alternatives = [[*one] for one in limit.alternatives]
        units = " ".join(one.unit or "" for one in found[0] if isinstance(one, Number))
        named = self._named_field(units) or self._named_field(beside)
        if not (field := named or self._counted_field(found[0])):
            return found, ""
        return [[one.model_copy(update={"field": field[0]}) for one in found[0]]], field[0]

    def _counted_field(self, parts: list[Condition]) -> tuple[str, str] | None:
        """The input's one numeric field, if the limit's number could be nowhere else."""
        values = fields_of(self._case.input)
        numeric = [name for name, value in values.items() if re.fullmatch(r"[\d.,]+", value)]
        alone = sum(bool(re.search(r"\d", value)) for value in values.values()) == 1
        return (numeric[0], "") if numeric and alone and isinstance(parts[0], Number) else None

    def _named_field(self, text: str) -> tuple[str, str] | None:
        """A field that the text names, and the text without that name."""
        for name in sorted(self._case.fields, key=len, reverse=True):
            for found in re.finditer(rf"(?=\b(\w+(?:[ _]\w+){{{name.count(' ')}}}))", text):
                if stems(found[1]) == stems(name):
                    return name, text.replace(found[1], " ", 1)
        return None

    def _field(self, text: str) -> Alternatives:
        """As in "the plan is gold", or "gold customers" where the input's plan is gold."""
        denial = rf"{NOT}(?!\W*$)"  # a last "no" is the value
        negated = bool(re.search(denial, text, re.I))
        if named := self._named_field(text):
            said = re.sub(denial, "", named[1], flags=re.I)
            terms = self._terms(_trimmed(said, _ARTICLE, _ANYTHING, _IS, _LITERALLY, FOR, "from"))
            value = fields_of(self._case.input).get(named[0], "")
            stated = re.search(f"{QUOTE}|=|{_IS}|{_LITERALLY}", text, re.I)
            short = len(words(value)) <= MOST_WORDS
            if terms and (any(has_term(value, term) for term in terms) or (stated and short)):
                return [[Words(any=terms, field=named[0], negated=negated)]]
        for name, value in fields_of(self._case.input).items():
            short = len(words(value)) <= MOST_WORDS and len(value) > 1
            if short and has_term(self._sentence.spelt(text), value):
                return [[Words(any=(value,), field=name, negated=negated)]]
        return []

    def _topic(self, text: str) -> Alternatives:
        """Words that must stand in the input, or a subject that it may also put in other words."""
        literal, negated = re.search(_LITERALLY, text, re.I), bool(re.search(NOT, text, re.I))
        if quoted := self._sentence.quoted(text) or re.findall(_ADDRESS, text):
            both = re.search(rf"{QUOTE}{_AND}{QUOTE}", text) and literal
            groups = [(one,) for one in quoted] if both else [(*quoted,)]
            return [[Words(any=terms, negated=negated) for terms in groups]]
        text = re.sub(rf"{NOT}|\bdoes\b", "", text, flags=re.I) if literal else text
        fillers = _LITERALLY, _ARTICLE, _ANYTHING, _ABOUT, FOR, any_of("from von geht asks? it's")
        subject = _trimmed(text, *fillers)
        unmarked = not (literal or re.search(_ABOUT, text, re.I))
        has_verb = unmarked or re.search(_ABOUT, subject, re.I)  # "complains about it"
        if re.search(_SUBJECT, text if has_verb else subject, re.I):
            return []
        if (
            unmarked
            and re.search(IF, self._sentence.masked, re.I)
            and len(words(subject)) > 2
            and not re.search(_OR, subject)
        ):
            return []  # "if a dog ate chocolate"
        terms, input = self._terms(subject), self._case.input
        if values := self._values_in(subject, terms):
            return [[Words(any=values)]]
        names = all(re.search(r"[\d@]|\B[A-Z]|^[A-Z]{2}", term) for term in terms)
        occurs = any(has_term(input, term) for term in terms) or not input or negated
        if terms and (names or (occurs and literal) or not self._case.judges_meaning):
            return [[Words(any=terms, negated=negated and bool(literal))]]
        if not (subject and self._case.judges_meaning):
            return []
        german = re.search(_GERMAN, self._sentence.masked, re.I)
        statement = f"{'Es geht um' if german else 'This is about'} {subject}."
        return [[Meaning(statement=statement, or_words=terms)]]

    def _values_in(self, subject: str, terms: tuple[str, ...]) -> tuple[str, ...]:
        """Its terms, if one is a value of the corrected call, as in "trips to Paris or Rome"."""
        given = arguments_of(self._case.expected)[1].values() if self._case.expected else ()
        for value in (one for one in given if isinstance(one, str) and one):
            if has_term(self._case.input, value) and has_term(subject, value):
                return tuple(value if has_term(term, value) else term for term in terms or [value])
        return ()

    def _statement(self, text: str) -> Alternatives:
        said = re.sub(r"^(?:any|every)(?:one|body)\b|^wer\b", _someone, text, flags=re.I)
        said = re.sub(r"(?<=\w) who |(?<=\w), die ", " ", said)
        # German puts the verb last after "wenn", which the model reads less well.
        if re.search(r"\b(?:wenn|falls|sobald|wer|denen)\b", self._sentence.masked, re.I):
            said = re.sub(rf"^({_GERMAN_SUBJECT}) (.+) (\w+)$", r"\1 \3 \2", said)
        usable = self._case.judges_meaning and len(words(said)) > 1
        return [[Meaning(statement=self._sentence.spelt(said, '"'))]] if usable else []

    def _terms(self, text: str) -> tuple[str, ...]:
        """The short terms of a list. None if one is too long to be a term."""
        parts = (_trimmed(one, _LITERALLY, _ARTICLE) for one in re.split(f"{_OR}|{_AND}", text))
        terms = self._sentence.quoted(text) or [*filter(None, parts)]
        short = re.search(QUOTE, text) or all(len(one.split()) <= MOST_WORDS for one in terms)
        return (*terms,) if short else ()

    def _is_exact(self, text: str) -> bool:
        return bool(re.search(f"{QUOTE}|{_LITERALLY}", text, re.I) or self._field(text))

    def _is_clause(self, text: str) -> bool:
        return bool(re.search(f"{_SUBJECT}|{_LITERALLY}", text, re.I) or self._field(text))

    def _is_in_input(self, alternatives: Alternatives) -> bool:
        terms = (
            term
            for parts in alternatives
            for one in parts
            for term in (one.any if isinstance(one, Words) else getattr(one, "or_words", ()))
        )
        return any(has_term(self._case.input, term) or not self._case.input for term in terms)


def _someone(found: re.Match[str]) -> str:
    return "jemand" if found[0].casefold() == "wer" else "someone"


def _all_of(*parts: Alternatives) -> Alternatives:
    return [[one for part in chosen for one in part] for chosen in product(*parts)]
