"""Of two notes that conflict, the newer wins. Notes that only resemble each other both stay."""

import pytest

from habitd.daemon.learning.knowledge import exchange
from habitd.store.events import Noted
from habitd.store.notes import Catalogue
from habitd.store.phrasing import stance_to_log
from tests.support.driving import add, ask, edit_memory, grade, memories

SHED, GARAGE = "The spare key is in the shed", "The spare key is in the garage"


def states(*notes):
    """Each note is a text, or a text with the input that it comments on."""
    catalogue = Catalogue()
    for seq, note in enumerate(notes, 1):
        text, input = (note, None) if isinstance(note, str) else note
        said = {"text": text, "cue": text, "input": input, "stance": stance_to_log(text, input)}
        catalogue.apply(seq, Noted(agent="a", level="tip", author="owner", **said))
    return [catalogue.standing(id).state for id in catalogue.notes]


@pytest.mark.parametrize(
    "pair",
    [
        (SHED, GARAGE),
        (SHED, "The spare key is now under the mat."),
        (SHED, "The spare key is now in the garage, on the hook"),
        ("A chave reserva está no galpão", "A chave reserva está na garagem"),
        ("La chiave di scorta è nel capanno", "La chiave di scorta è in garage"),
        (SHED, "We keep the spare key in the garage"),
        ("The wifi password is hunter2", "The wifi password is tulip"),
        ("My dentist is Dr. Lee", "My dentist is Dr Patel"),
        ("The return window is 14 days", "The return window is 30 days"),
        ("The meeting is on Monday", "The meeting is on Friday"),
        ("I live in Berlin", "I live in Lisbon"),
        ("Set the hall to 19 degrees at night", "Set the hall to 21 degrees at night"),
        ("Der Ersatzschlüssel ist im Schuppen", "Der Ersatzschlüssel liegt in der Garage"),
        ("La clé de secours est dans la remise", "La clé de secours est dans le garage"),
        ("La llave de repuesto está en el cobertizo", "La llave de repuesto está en el garaje"),
        ("Zapasowy klucz jest w szopie", "Zapasowy klucz jest w garażu"),
        ("Запасной ключ в кладовке", "Запасной ключ в гараже"),
        ("Yedek anahtar kulübede", "Yedek anahtar garajda"),
        ("Vara-avain on vajassa", "Vara-avain on autotallissa"),
        ("المفتاح الاحتياطي في الكوخ", "المفتاح الاحتياطي في المرآب"),
        ("अतिरिक्त चाबी शेड में है", "अतिरिक्त चाबी गैराज में है"),
        ("备用钥匙在棚子里", "备用钥匙现在在车库里。"),
        ("予備の鍵は物置にあります", "予備の鍵はガレージにあります"),
        ("여분 열쇠는 창고에 있어요", "여분 열쇠는 차고에 있어요"),
        ("กุญแจสำรองอยู่ในโรงเก็บของ", "กุญแจสำรองอยู่ในโรงรถ"),
        (("The key is in the shed", "where is the key?"), "The key is in the garage"),
    ],
)
def test_the_newer_value_retires_the_older(pair):
    assert states(*pair) == ["retired", "live"]


@pytest.mark.parametrize(
    "pair",
    [
        (SHED, "The car key is in the garage"),
        (SHED, "The car key is in the shed"),
        (SHED, "The spare key is rusty"),
        (SHED, "The spare key is in a blue box"),
        (SHED, "The spare key is in the garage in the winter"),
        ("Peanuts are in the brownies", "Peanuts are in the satay sauce"),
        ("Gluten is in the bread", "Gluten is in the pasta"),
        ("Аллергия на орехи", "Аллергия на молоко"),
        ("Сильная аллергия на орехи", "Сильная аллергия на молоко"),
        ("Tom is in charge of billing", "Tom is in charge of returns"),
        ("The manager is in charge of billing", "The manager is in charge of returns"),
        ("Das Büro ist am Montag geschlossen", "Das Büro ist am Freitag geschlossen"),
        ("Das Büro ist im Mai geschlossen", "Das Büro ist im Juli geschlossen"),
        ("A chave não está no galpão", "A chave não está na garagem"),
        ("Ключ не в кладовке", "Ключ не в гараже"),
        ("I work on Mondays", "I work on Fridays"),
        ("customer_id is in the orders table", "customer_id is in the invoices table"),
        ("My wife is Anna", "My wife is German"),
        ("My son is in the choir", "My son is in the football team"),
        ("The printer is on the second floor", "The printer is next to the kitchen"),
        (SHED, "The spare key is not in the garage"),
        (f"{SHED} in summer", f"{GARAGE} in winter"),
        ("Refunds are billing", "Crashes are technical"),
        ("Use billing for invoices", "Use billing for refunds"),
        ("Error 404 is technical", "Error 500 is technical"),
        ("Ann is allergic to nuts", "Ann is allergic to milk"),
        ("My daughter is tall", "My daughter is vegetarian"),
        ("The parcel is 3 kg", "The parcel is 40 cm"),
        ("The shop is closed on Monday", "The shop is closed on Sunday"),
        ("The meeting is on Monday", "The meeting is in room 4"),
        ("Lunch is at 12 on weekdays", "Lunch is at 1 on Sundays"),
        ("If it is in the depot, say sorry", "If it is in the van, say sorry"),
        ("Always mention prices", "Always mention discounts"),
        ("Я играю в футбол", "Я играю в шахматы"),
        ("备用钥匙在棚子里", "汽车钥匙在车库里"),
        (("The answer is 4", "two and two"), ("The answer is 6", "three and three")),
        (("The order total is 4", "sum order 1"), ("The order total is 6", "sum order 2")),
        (("The key is in the shed", "the spare key?"), ("The key is in the hall", "the car key?")),
    ],
)
def test_notes_that_can_both_hold_stay(pair):
    assert states(*pair) == ["live", "live"]


@pytest.mark.parametrize("way", ["add", "comment", "import"])
async def test_the_older_leaves_the_prompt_with_a_reason_and_can_be_restored(core, models, way):
    older = await add(core, SHED)
    if way == "add":
        await add(core, GARAGE)
    elif way == "comment":
        await grade(core, (await ask(core, "find my spare key"))["id"], comment=GARAGE)
    else:
        await exchange.import_notes(core.agents["a"], core.log, [{"level": "tip", "text": GARAGE}])
    await ask(core, "Where is the spare key?")
    assert "garage" in models.policy.last_prompt
    assert "shed" not in models.policy.last_prompt
    newer, retired = await memories(core, everything=True)
    assert retired["state"] == "retired"
    assert newer["id"] in retired["reason"]
    await edit_memory(core, older, "restore")
    await core.rebuild()
    assert len(await memories(core)) == 2


async def test_a_value_can_come_back(core):
    for text in (SHED, GARAGE, SHED):
        await add(core, text)
    assert [entry["text"] for entry in await memories(core)] == [SHED]


@pytest.mark.parametrize("days", [("Monday", "Thursday"), ("Thursday", "Monday")])
async def test_of_two_variations_that_stay_the_newer_is_read_first(core, models, days):
    for day in days:
        await add(core, f"Bins go out on {day}")
    await ask(core, "When do the bins go out?")
    assert models.policy.last_prompt.index(days[1]) < models.policy.last_prompt.index(days[0])
