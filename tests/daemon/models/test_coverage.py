import pytest
from tokenizers import Tokenizer

from habitd.daemon.models.coverage import MULTILINGUAL, covers
from habitd.daemon.models.download import fetch

pytestmark = pytest.mark.model

ENGLISH = {
    "plain": ["Where is my parcel?", "I was charged twice for one order."],
    "medical": ["Percutaneous angioplasty of stenotic renal arteries in patients with azotemia."],
    "names": ["play Zvooq by Ryuichi Sakamoto", "call Oluwa Adeyemi and Siobhan Nguyen now"],
    "code": ["the build fails in src/utils/fmt.rs with errno=13 after npm_cfg was set"],
    "capitals": ["WHERE IS MY PARCEL", "Please Send The Money Back"],
    "no words": ["12 + 7", ""],
}
OTHERS = {
    "German": ["Schalte bitte das Licht im Flur aus", "Wie warm ist es draußen?"],
    "French": ["Je voudrais savoir où est mon colis", "Vous avez débité deux fois ma carte"],
    "capitals": ["SCHALTE BITTE DAS LICHT IM FLUR AUS"],
    "Russian": ["Где моя посылка? Я жду уже две недели"],
    "Chinese": ["我的包裹在哪里", "请打开客厅的灯"],
    "Thai": ["พัสดุของฉันอยู่ที่ไหน"],
}


def tokenizer(name):
    return Tokenizer.from_file(str(fetch(name, ["tokenizer.json"]) / "tokenizer.json"))


def test_an_english_tokenizer_covers_english_of_any_kind_and_nothing_else():
    english = tokenizer("Xenova/all-MiniLM-L6-v2")
    assert [kind for kind, texts in ENGLISH.items() if not covers(english, texts)] == []
    assert [kind for kind, texts in OTHERS.items() if covers(english, texts)] == []


def test_a_multilingual_tokenizer_covers_german_and_chinese():
    multilingual = tokenizer(MULTILINGUAL)
    assert covers(multilingual, OTHERS["German"])
    assert covers(multilingual, OTHERS["Chinese"])
