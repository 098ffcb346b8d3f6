import json
import string
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from habitd.store.secrets import without_secrets
from tests.support.planted import CARD, IBAN, KEY, noise, pem

SECRETS = {
    "key": [
        KEY,
        f"github_pat_{noise(22)}_{noise(59)}",
        f"glpat-{noise(20)}",
        f"AKIA{noise(16, string.ascii_uppercase)}",
        f"sk-{noise(48)}",
        f"sk-proj-{noise(9)}_{noise(140)}",
        f"sk-ant-api03-{noise(5)}-{noise(87)}AA",
        f"sk_live_{noise(99)}",
        f"hf_{noise(34)}",
        f"AIza{noise(35)}",
        f"npm_{noise(36)}",
        f"SG.{noise(22)}.{noise(43)}",
        f"xoxb-{noise(12, string.digits)}-{noise(13, string.digits)}-{noise(24)}",
        f"eyJ{noise(33)}.eyJ{noise(900)}.{noise(20)}-{noise(22)}",
    ],
    "private key": [pem(f"{noise(64)}\n{noise(30)}=="), pem(f"Proc-Type: 4\n\n{noise(64)}")],
    "card number": [
        CARD,
        CARD.replace(" ", ""),
        CARD.replace(" ", "-"),
        CARD.replace(" ", "\xa0"),
        "5555 5555 5555 4444",
        "2223003122003222",
        "3782 822463 10005",
        "3056 930902 5904",
        "6205 5000 0000 0000 004",
    ],
    "IBAN": [IBAN, IBAN.replace(" ", ""), IBAN.lower(), "GB82 WEST 1234 5698 7654 32"],
}


@pytest.mark.parametrize(
    "frame", ["{}", "It is {}. Thanks", "({}), 2 of them", "是{}吗", "a\n{}\nb"]
)
@pytest.mark.parametrize(
    ("kind", "secret"), [(kind, one) for kind, some in SECRETS.items() for one in some]
)
def test_a_secret_goes_whole_also_within_json(kind, secret, frame):
    text, wanted = frame.format(secret), frame.format(f"[redacted {kind}]")
    assert without_secrets(text) == wanted
    assert json.loads(without_secrets(json.dumps(text, ensure_ascii=False))) == wanted


@pytest.mark.parametrize(
    ("frame", "secret", "kind"),
    [
        ("postgres://ann:{}@db.example:5432/shop", "s3c@r#t", "password"),
        ("redis://:{}@cache", "swordfish", "password"),
        ("user: ann, Password: {}, thanks", "swordfish", "password"),
        ("DB_PASSWORD={}\nDB_USER=ann", "a;b!", "password"),
        ('{{"password": "{}", "user": "ann"}}', 'correct \\" horse', "password"),
        ('"{{\\"password\\": \\"{}\\"}}"', "correct horse", "password"),
        ("my password is {} and it fails", "hunter2", "password"),
        ("the wifi password is '{}'", "open sesame", "password"),
        ("aws_secret_access_key = {}", f"{noise(20)}/{noise(19)}", "key"),
        ("my API key is {}.", noise(32, "0123456789abcdef"), "key"),
        ("curl -H 'Authorization: Bearer {}' it", noise(30), "key"),
        ("Authorization: Basic {}", "YW5uOnN3b3JkZmlzaA==", "key"),
        ("{}\nand so on", pem(noise(64)).partition("\n-----END")[0], "private key"),
        ("4000 {} 12/29 123", CARD, "card number"),
        ("{} 123", CARD, "card number"),
        ("{} BANK OF US", "BE68 5390 0754 7034", "IBAN"),
    ],
)
def test_a_secret_that_is_told_by_its_surroundings(frame, secret, kind):
    assert without_secrets(frame.format(secret)) == frame.format(f"[redacted {kind}]")


@pytest.mark.parametrize(
    "text",
    [
        "order 402-1234567-1234567, order #4111111111111112, parcel 1Z999AA10123456784",
        "call +49 151 2345 6789, (415) 555-0132 or +4111111111111111",
        "IMEI 490154203237518, EAN 4006381333931, at 1700000000000004, p = 0.4111111111111111",
        f"commit {noise(40, '0123456789abcdef')}, sha256:{noise(64, '0123456789abcdef')}",
        "550e8400-e29b-41d4-a716-446655440000",
        "DE89 3704 0044 0532 0130 01 is mistyped, and BA2490 is a flight",
        "I forgot my password: can you help? My password is wrong! The password is case-sensitive.",
        "A password is 8 characters. The secret: patience. max_tokens=100, token: expired",
        "the bearer of bad news wrote sk-learn-compatible-estimators-in-python",
        '{"url": "http://host:8080", "mail": "ann@example.org", "password": null}',
        "http://host:8080?mail=ann@example.org and ssh://git@example.org/repo",
    ],
)
def test_what_is_no_secret_stays(text):
    assert without_secrets(text) == text


PIECES = [CARD, IBAN, KEY, "password", "token", "://", "x1", "Bearer", *" :=@\"'\\-.[]\n"]


@given(
    st.lists(st.sampled_from(PIECES)).map(" ".join) | st.lists(st.sampled_from(PIECES)).map("".join)
)
def test_a_second_pass_changes_nothing(text):
    assert without_secrets(once := without_secrets(text)) == once


@pytest.mark.parametrize(
    "piece",
    [
        *["a", ".", " ", "4", "4111 ", "DE89 ", "eyJ-", "xoxb-1-", "://a:", "pwd=", 'pwd=\\"'],
        *["token='", "password ", "bearer .", pem("")[:31], f"{CARD} ", f"{KEY}-"],
    ],
)
def test_the_time_is_linear(piece):
    def seconds(size):
        text, start = piece * (size // len(piece)), time.process_time()
        without_secrets(text)
        return time.process_time() - start

    assert seconds(2**18) < 0.1 + 24 * seconds(2**15)  # quadratic time would be 64 times as long
