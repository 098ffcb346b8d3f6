"""A long system prompt is read once, and the answers are those of a model that reads it anew."""

from contextlib import closing

import pytest

from habitd.daemon.models.base import Prompt, Request
from habitd.daemon.models.gguf.convert import convert
from habitd.daemon.models.llama import prefix_files, prefixes
from habitd.daemon.models.llama.context import Snapshot
from habitd.daemon.models.llama.engine import Engine, llama
from habitd.daemon.models.llama.prefix_files import PrefixFiles
from habitd.daemon.models.local import encode

pytestmark = pytest.mark.model

HOUSE = "".join(f"Lamp {n} is in room {n * 7}.\n" for n in range(15))
OTHER = HOUSE.replace("Lamp", "Fan")


@pytest.fixture(scope="module")
def ggufs(tmp_path_factory):
    """All with a small vocabulary, as each start compiles that for the grammar."""
    from tests.support import tiny

    folder = tmp_path_factory.mktemp("models")
    tiny.build("gemma3_text", folder)
    convert(folder, folder / "windowed", quantize=False)
    for name in ("plain", "hybrid"):
        tiny.write_gguf(folder / name, folder / "windowed", hybrid=name == "hybrid")
    return folder


@pytest.fixture
def gguf(ggufs, request):
    return ggufs / getattr(request, "param", "plain")


@pytest.fixture
def ask(template):
    def ask(system, input="Turn it on", agent="a"):
        prompt = Prompt(system, (), input)
        request = Request(agent=agent, prompt=prompt, start="/[a-z ]+/", rules="", max_tokens=1)
        return encode(template, request)

    return ask


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "prefixes"


@pytest.fixture
def start(gguf, folder):
    def start(model="digest"):
        engine = Engine(gguf, 1024, 1)
        engine.keep_prefixes_in(folder, model)
        return closing(engine)

    return start


@pytest.fixture
def read(gguf, monkeypatch):
    """Answers a request, and returns how many tokens of its prefix were read for that."""
    positions, decode = [], llama.llama_decode

    def counting(context, batch):
        positions.extend(batch.pos[: batch.n_tokens])
        return decode(context, batch)

    def read(engine, request):
        positions.clear()
        [generation] = engine.generate([request])
        count = sum(position < request.fixed for position in positions)
        plain._context.keep(0, 0)
        [expected] = plain.generate([request.model_copy(update={"fixed": 0})])
        assert generation.tokens == expected.tokens
        assert generation.probability == pytest.approx(expected.probability, rel=0.05)
        return count

    monkeypatch.setattr(llama, "llama_decode", counting)
    with closing(Engine(gguf, 1024, 1)) as plain:
        yield read


@pytest.mark.parametrize("gguf", ["plain", "hybrid"], indirect=True)
def test_it_outlasts_other_prompts_and_a_restart(start, ask, read, folder):
    with start() as engine:
        assert read(engine, ask(HOUSE)) == ask(HOUSE).fixed > prefixes.WORTH_A_FILE
        assert read(engine, ask(HOUSE, "And off")) == 0
        [file] = folder.iterdir()
        assert (folder.stat().st_mode & 0o777, file.stat().st_mode & 0o777) == (0o700, 0o600)
        file.unlink()
        for agent in ("a", *(f"b{n}" for n in range(2 * prefixes.KEPT))):
            engine.generate([ask("Name this chat.", agent=agent)])
        assert read(engine, ask(HOUSE)) == 0
    with start() as engine:
        assert read(engine, ask(HOUSE, "Dim it")) == 0
        assert read(engine, ask(HOUSE, agent="b")) == ask(HOUSE).fixed
    with start("another model's") as engine:
        assert read(engine, ask(HOUSE)) == ask(HOUSE).fixed


@pytest.mark.parametrize(
    ("gguf", "cuts"), [("plain", True), ("hybrid", False), ("windowed", False)], indirect=["gguf"]
)
def test_of_a_changed_end_only_that_is_read_if_the_state_can_be_cut(start, ask, read, cuts):
    noon, dusk = ask(f"{HOUSE}It is noon, and the sun is out."), ask(f"{HOUSE}It is dusk.")
    with start() as engine:
        engine.generate([noon])
    with start() as engine:
        assert read(engine, noon) == 0
        assert read(engine, dusk) in (range(1, 20) if cuts else [dusk.fixed])


def test_only_what_is_used_again_is_written_and_the_oldest_goes(start, ask, folder, monkeypatch):
    monkeypatch.setattr(prefixes, "MOST_WRITES", 2)
    with start() as engine:
        engine.generate([ask(f"{n} {HOUSE}") for n in range(3)])
        engine.generate([ask(f"0 {HOUSE}It is {n} o'clock.") for n in range(3)])
        [first] = folder.iterdir()
        engine.generate([ask(f"1 {HOUSE}")])
        [second] = {*folder.iterdir()} - {first}
        monkeypatch.setattr(prefix_files, "MOST_BYTES", 2.5 * first.stat().st_size)
        engine.generate([ask(f"0 {HOUSE}"), ask(f"2 {HOUSE}")])
        assert (len([*folder.iterdir()]), first.exists(), second.exists()) == (2, True, False)
        engine.generate([ask(f"1 {HOUSE}")])
        assert not second.exists()


def test_a_damaged_file_is_replaced(start, ask, read, folder):
    with start() as engine:
        engine.generate([ask(HOUSE)])
    [file] = folder.iterdir()
    file.write_bytes(file.read_bytes()[:-999] + bytes(999))
    for unread in (ask(HOUSE).fixed, 0):
        with start() as engine:
            assert read(engine, ask(HOUSE)) == unread


def test_no_damage_to_a_file_goes_unnoticed(folder):
    files, snapshot = PrefixFiles(folder, "digest"), Snapshot((5, 6, 7), bytearray(b"state"))
    files.save("a", snapshot)
    [file] = folder.iterdir()
    whole = file.read_bytes()
    assert [files.load("a", tokens) for tokens in files.prefixes("a")] == [snapshot]
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 255]) + whole[at + 1 :]):
            file.write_bytes(damaged)
            assert not any(files.load("a", tokens) for tokens in files.prefixes("a"))
            assert not file.exists()


def test_it_does_without_a_folder_that_cannot_be_made(start, ask, read, folder):
    folder.touch()
    with start() as engine:
        engine.generate([ask(HOUSE), ask(OTHER)])
        assert read(engine, ask(HOUSE)) == 0
