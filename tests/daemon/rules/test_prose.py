import pytest
from hypothesis import given
from hypothesis import strategies as st

from habitd.daemon.rules.prose import excluding, including
from habitd.store.rules import Exclude, Include


@pytest.mark.parametrize(
    ("text", "word", "instead", "edited"),
    [
        ("Ugh, that is late.", "ugh", None, "That is late."),
        ("Hi Ann, oops, sorry. Oops! Bye", "oops", None, "Hi Ann, sorry. Bye"),
        ("It is gone, sadly.", "sadly", None, "It is gone."),
        ("Though we laugh", "ugh", None, "Though we laugh"),
        ("Great!! Thanks!", "!", None, "Great. Thanks."),
        ("Awesome. So awesome.", "awesome", "great", "Great. So great."),
        ("a tin, a tea tin", "tin", "tea tin", "a tea tin, a tea tin"),
        ("fast — and cheap", "—", None, "fast, and cheap"),
        ("You can, I can't", "can", "may", "You may, I can't"),
        ("Our customers", "customer", "guest", "Our guests"),
        ("Sorry, see sorry@a.example", "sorry", None, "See sorry@a.example"),
        ("a b", "b", r"\1", r"a \1"),
    ],
)
def test_words_are_taken_out(text, word, instead, edited):
    assert excluding(text, Exclude(text=word, instead=instead)) == edited


@pytest.mark.parametrize(
    ("text", "words", "place", "edited"),
    [
        ("Sorry. Cheers, Al", "Best, Mo", "end", "Sorry. Best, Mo"),
        ("Sorry. Cheers", "Best, Mo", "end", "Sorry. Best, Mo"),
        ("Hi,\n\nSorry.\n\nRegards,\nAl", "Best, Mo", "end", "Hi,\n\nSorry.\n\nBest, Mo"),
        ("Sorry. Best,\nMo", "Best, Mo", "end", "Sorry. Best,\nMo"),
        ("It is the best Oolong", "Best, Mo", "end", "It is the best Oolong. Best, Mo"),
        ("Hi Ann, thanks", "Dear", "start", "Dear Ann, thanks"),
        ("Hi Ann, thanks", "Dear guest", "start", "Dear guest, thanks"),
        (
            "Hi Ann your refund is done, sorry",
            "Dear guest",
            "start",
            "Dear guest, Hi Ann your refund is done, sorry",
        ),
        ("Stay there. Best Western.", "Best, Mo", "end", "Stay there. Best Western. Best, Mo"),
        ("We are sorry.", "Thank you", "start", "Thank you. We are sorry."),
        ("Sorry. Best, Mo", "care@tea.example", "anywhere", "Sorry. care@tea.example. Best, Mo"),
        ("Free wrapping too", "free wrapping", "anywhere", "Free wrapping too"),
    ],
)
def test_words_are_put_in(text, words, place, edited):
    assert including(text, Include(text=words, place=place)) == edited


phrases = st.text("ab .,!\\(", min_size=1, max_size=5).filter(str.strip)


@given(st.text("ab .,!\n", max_size=30), phrases, st.sampled_from(["start", "end", "anywhere"]))
def test_an_edit_is_made_only_once(text, words, place):
    once = including(text, effect := Include(text=words, place=place))
    assert including(once, effect) == once
    excluding(text, Exclude(text=words))
