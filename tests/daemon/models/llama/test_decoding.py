from habitd.daemon.models.llama.decoding import Drafts


def test_it_follows_the_likeliest_draft_and_takes_it_up_again_after_a_difference():
    drafts = Drafts([(1, 2, 3, 4, 5, 6, 7), (1, 2, 9)])
    assert drafts.guess((), most=9) == (1, 2, 3, 4, 5, 6, 7)
    assert drafts.guess((1, 2, 8, 4), most=9) == (5, 6, 7)
    assert drafts.guess((), most=3) == (1, 2, 3)


def test_it_guesses_nothing_without_grounds_and_less_in_a_batch():
    assert Drafts([]).guess((), most=9) == Drafts([(1, 2, 3)]).guess((7,), most=9) == ()
    assert Drafts([(1, 2, 3, 4, 5), (1, 2, 3, 6)]).guess((), most=9, batch=8) == (1, 2, 3)
