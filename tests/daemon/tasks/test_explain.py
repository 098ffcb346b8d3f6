from tests.support.driving import add, edit_memory, memories, teach


async def test_search_finds_a_retired_memory_by_part_of_a_word_its_answer_or_its_id(core):
    await teach(core, {"Моя кофеварка протекает": "warranty_claim"})
    [example] = await memories(core)
    await teach(core, {f"question {n}": "yes" for n in range(150)})
    tip = await add(core, "Descale the Kaffeemaschine")
    for id in (example["id"], tip):
        await edit_memory(core, id, "retire")

    async def found(search, *, everything=True):
        return [one["id"] for one in await memories(core, search=search, everything=everything)]

    for search in ("КОФЕВ", "warranty", example["id"], example["task"], "протекает моя"):
        assert (await found(search))[0] == example["id"]
        assert example["id"] not in await found(search, everything=False)
    assert (await found("maschine"))[0] == (await found(tip))[0] == tip
    assert len(await found("question")) == 150
