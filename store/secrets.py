"""Finds keys, passwords, card numbers and IBANs in a text, offline and in linear time."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Literal, TypeAlias, get_args

from stdnum import iban, luhn, numdb

from habitd.store.wording import COMMON

Kind: TypeAlias = Literal["key", "private key", "password", "card number", "IBAN"]
Span: TypeAlias = tuple[int, int, Kind]

PLACEHOLDERS: dict[Kind, str] = {kind: f"[redacted {kind}]" for kind in get_args(Kind)}
KEY_WITHIN = 512  # characters of a word; some of the library's patterns take quadratic time

_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))"  # of a word, also within a JSON string
_END = r"(?![A-Za-z0-9])"
_GAP = "[ \xa0\u202f-]"

_LONG_WORD = re.compile(r"\\[nrt]|([\w.-]{20,})", re.ASCII)
# The formats that detect-secrets lacks.
_MORE_KEYS = (
    r"sk-(?:(?:ant|proj|svcacct|admin|or)-[\w-]{20}|[A-Za-z0-9]{20})",
    r"(?:hf_|gsk_|xai-|sk_test_)[A-Za-z0-9]{24}",
    r"(?:github_pat_|glpat-|pypi-AgE|AIza)[\w-]{20}",
)
_PRIVATE_KEY = re.compile(
    r"-----BEGIN[ A-Z0-9]{0,30} PRIVATE KEY(?: BLOCK)?-----"
    r"(?:(?:(?!-----).)*+-----END[ A-Z0-9]{0,50}-----|(?:(?:\s|\\[nr])*+[A-Za-z0-9+/=]{16,})+)",
    re.DOTALL,
)
_URL_PASSWORD = re.compile(r'://[^\s:/"]*+:(?!\d+[?#,])([^\s/"]+)@')
_AUTHORIZATION = re.compile(
    r"(?i)(?:bearer|authorization\W{1,6}(?:basic|token)) ([\w.~+/=-]*[\w=])"
)

_NAMES: dict[Kind, str] = {
    "password": r"pass(?:word|wort|wd|phrase|code)|pwd",
    "key": r"(?:api|access|account|auth|private|secret)[ _-]?key|secret|token",
}
_VALUE = (
    r"""\\?["']?[ \t]*+(?P<link>=+>?|:=?|(?<= )is\b:?)[ \t]*+"""
    r"""(?:(?P<q>\\?["'])(?P<quoted>(?:(?!(?P=q))\\?.)++)(?P=q)"""
    r"""|(?P<bare>[^\s"]*[^\s".,;)}\\]))"""
)
_NAMED = {kind: re.compile(f"(?i)(?:{name}){_VALUE}") for kind, name in _NAMES.items()}
_FIELDS = {kind: re.compile(f"(?i)(?:{name})$") for kind, name in _NAMES.items()}
_NO_PASSWORDS = COMMON | {"true", "false", "null", "none", "yes", "no"}

# A look-ahead, so that a number before a card's does not hide it.
_CARD = re.compile(
    rf"(?=[2-6]){_START}(?<!\+)(?<!\d\.)(?=("
    rf"(?:[4-6]\d|2[2-7]|35)\d\d(?:\d{{12}}|({_GAP})\d{{4}}\2\d{{4}}\2\d{{4}})"
    rf"|3[47]\d\d{_GAP}?\d{{6}}{_GAP}?\d{{5}}|3[068]\d\d{_GAP}?\d{{6}}{_GAP}?\d{{4}}"
    rf"|[46]\d{{18}}){_END}(?:(\2\d{{3}}){_END})?)",
    re.ASCII,
)
_IBAN_START = re.compile(rf"{_START}([A-Za-z]{{2}})[0-9]{{2}}")


def without_secrets(text: str) -> str:
    """The text with a placeholder for each secret. A second call changes nothing more."""
    while spans := sorted(_spans(text), key=lambda span: (span[0], -span[1])):
        parts, done = list[str](), 0
        for start, end, kind in spans:
            if start >= done:
                parts += text[done:start], PLACEHOLDERS[kind]
            done = max(done, end)
        text = "".join(parts) + text[done:]
    return text


def kind_of_field(name: str, value: str) -> Kind | None:
    """The kind of secret that a JSON field holds, if its name tells."""
    named = (kind for kind, pattern in _FIELDS.items() if pattern.search(name))
    return next((kind for kind in named if _is_secret(kind, value)), None)


def placeholder_in(text: str) -> str | None:
    return next((one for one in PLACEHOLDERS.values() if one in text), None)


def _spans(text: str) -> Iterator[Span]:
    yield from ((*match.span(), "private key") for match in _PRIVATE_KEY.finditer(text))
    yield from ((*match.span(1), "password") for match in _URL_PASSWORD.finditer(text))
    for find in (_keys, _ibans, _cards, _named_values):
        yield from find(text)


def _keys(text: str) -> Iterator[Span]:
    """Each runs to the end of its word, as many patterns stop short of a whole key."""
    for match in _LONG_WORD.finditer(text):
        word = (match[1] or "").rstrip(".")
        if word and (key := _key_formats().search(word[:KEY_WITHIN])):
            yield match.start() + key.start(), match.start() + len(word), "key"
    for match in _AUTHORIZATION.finditer(text):
        if len(match[1]) >= 12 and not _is_word(match[1]):
            yield *match.span(1), "key"


@cache
def _key_formats() -> re.Pattern[str]:
    """Takes only the detectors' patterns, so that no key is ever verified online."""
    from detect_secrets.plugins import (  # slow to import, and most daemons never redact
        aws,
        discord,
        github_token,
        jwt,
        mailchimp,
        npm,
        sendgrid,
        slack,
        square_oauth,
        stripe,
        twilio,
    )

    detectors = (
        aws.AWSKeyDetector(),
        discord.DiscordBotTokenDetector(),
        github_token.GitHubTokenDetector(),
        jwt.JwtTokenDetector(),
        mailchimp.MailchimpDetector(),
        npm.NpmDetector(),
        sendgrid.SendGridDetector(),
        slack.SlackDetector(),
        square_oauth.SquareOAuthDetector(),
        stripe.StripeDetector(),
        twilio.TwilioKeyDetector(),
    )
    patterns = [one for detector in detectors for one in detector.denylist]
    known = [f"(?{'i' if one.flags & re.IGNORECASE else ''}:{one.pattern})" for one in patterns]
    return re.compile(f"{_START}(?:{'|'.join([*known, *_MORE_KEYS])})", re.ASCII)


def _named_values(text: str) -> Iterator[Span]:
    """As in `password: x`, `"token": "x"` or "the password is x"."""
    for kind, pattern in _NAMED.items():
        for match in pattern.finditer(text):
            value = match[group := "quoted" if match["quoted"] else "bare"]
            prose = match["link"].lower() == "is" and group == "bare"
            if _is_secret(kind, value) and not (prose and (len(value) < 4 or _is_word(value))):
                yield *match.span(group), kind


def _is_secret(kind: Kind, value: str) -> bool:
    """Whether a value is one, given a name that announces this kind."""
    if value.startswith("[redacted") or not value.strip():
        return False
    if kind == "password":
        return value.lower() not in _NO_PASSWORDS
    return len(value) >= 16 and " " not in value and not _is_word(value)


def _is_word(value: str) -> bool:
    """Letters in one case, perhaps after a capital, as in "Wrong!" or "case-sensitive"."""
    letters = re.sub("[-'\u2019]", "", value.rstrip("!?:"))
    return letters.isalpha() and (letters.isupper() or letters[1:] == letters[1:].lower())


def _cards(text: str) -> Iterator[Span]:
    """Three more digits may end a long number, or be its security code."""
    for match in _CARD.finditer(text):
        for number in {match[1], match[1] + (match[3] or "")}:
            if luhn.is_valid(re.sub(_GAP, "", number)):
                yield match.start(), match.start() + len(number), "card number"


def _ibans(text: str) -> Iterator[Span]:
    for start in _IBAN_START.finditer(text):
        account = _account_number(start[1].upper())
        if account and (rest := account.match(text, start.end())):
            number = re.sub(_GAP, "", start[0] + rest[0])
            if iban.is_valid(number, check_country=False):
                yield start.start(), rest.end(), "IBAN"


@cache
def _account_number(country: str) -> re.Pattern[str] | None:
    """What follows the check digits of a country's IBANs. The registry has it as "8!n10!n"."""
    layout = numdb.get("iban").info(country)[0][1].get("bban", "")
    length = sum(map(int, re.findall(r"\d+", layout)))
    return re.compile(f"(?:{_GAP}?[A-Za-z0-9]){{{length}}}{_END}") if length else None
