from tests.support.driving import ask, grade, teach
from tests.support.scripted import Bytes

AGENTS = {"a": {"output": "json"}}


async def test_equal_numbers_share_one_vote_and_true_has_its_own(open_core, models):
    async with open_core(agents=AGENTS) as core:
        await teach(core, {"cat red": {"a": 1}, "cat blue": {"a": 1.0}, "cat green": {"a": True}})
        await ask(core, "cat")
    votes = {Bytes().decode(b.opening[:-1]): b.bonus for b in models.policy.requests[0].biases}
    true = votes.pop('{"a": true}')
    [one] = votes.values()
    assert one > 1.5 * true


async def test_a_rejected_number_is_rejected_in_each_spelling_but_true_is_not(open_core, models):
    async with open_core(agents=AGENTS) as core:
        models.policy.says = ["1"]
        await grade(core, (await ask(core, "how many?"))["id"], reward=0)
        models.policy.says = ["1.0", "true"]
        assert (await ask(core, "how many?"))["output"] is True
