import pytest

from habitd.store.experience import held_out_share, input_key, split_hash


def test_spacing_and_unicode_form_do_not_make_another_input():
    assert input_key("K\u00fcche  an") == input_key(" Ku\u0308che an\n")
    assert input_key("lock the door") != input_key("unlock the door")


def test_twins_in_case_or_punctuation_are_held_out_together():
    assert split_hash("Lights on!") == split_hash("lights on") != split_hash("lights off")


def test_about_one_input_in_seven_is_held_out_until_that_passes_300():
    assert sum(
        split_hash(f"task {n}") < held_out_share(2000) for n in range(2000)
    ) == pytest.approx(300, abs=40)
    assert held_out_share(10) == 0.15
    assert held_out_share(6000) == 0.05
