import pytest

from habitd.daemon.agent.prompt import fitted
from habitd.store.errors import TooLarge
from habitd.store.records import Call, Step

STEPS = [Step(call=Call(tool=name, arguments={}), result=name * 500) for name in "xyz"]


def within(characters):
    def text(dialogue):
        return "".join(map("".join, dialogue[0])) + dialogue[1]

    account = text(fitted("task", STEPS, lambda dialogue: len(text(dialogue)) <= characters))
    return [account.count(name * 20) * 20 for name in "xyz"], account


@pytest.mark.parametrize(
    ("characters", "kept"),
    [(2000, [500, 500, 500]), (1300, [80, 500, 500]), (900, [80, 80, 500]), (600, [80, 80, 280])],
)
def test_older_results_are_condensed_first(characters, kept):
    assert within(characters)[0] == kept


def test_what_is_left_out_is_said_to_be():
    kept, account = within(180)
    assert kept == [0, 0, 80]
    assert "(2 earlier steps are left out.)" in account
    assert f"({500 - account.count('z') + 2} more characters)" in account
    with pytest.raises(TooLarge, match="max_prompt_tokens"):
        within(100)
