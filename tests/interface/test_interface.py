"""What a release offered, every later version offers. It may add, but not remove or change.

`releases/VERSION` holds what that release declared, what it replied in one scenario, and a job that
it exported. At a release, write its folder with

    RECORD_RELEASE=VERSION pytest tests/interface

A kept folder is never edited or written again. Add to the scenario, but take nothing from it.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from habitd.daemon.config.job import JobBundle, read_bundle_file
from tests.interface import surface
from tests.interface.scenario import Scenario

HERE = Path(__file__).parent
RELEASES = HERE / "releases"
JOBS = sorted(RELEASES.glob("*/job/job.json"))
NEW = os.environ.get("RECORD_RELEASE")


def check(name, today, kept):
    releases = sorted(RELEASES.glob(f"*/{name}"))
    assert releases or NEW
    for release in releases:
        lost = [*surface.broken(json.loads(release.read_text()), today, kept)]
        assert not lost, "\n".join([f"Since {release.parent.name}:", *lost])
    if NEW:
        (RELEASES / NEW).mkdir(parents=True, exist_ok=True)
        with (RELEASES / NEW / name).open("x") as file:
            file.write(surface.as_text(today))


def test_commands_keys_and_names_stay():
    usage = subprocess.check_output([sys.executable, "-m", "habitd.train", "--help"], text=True)
    flags = re.findall(r"\[(--[\w-]+)(?: \{(.*?)\})?", usage)
    train = {flag: surface.facts(*choices.split(",")) for flag, choices in flags}
    today = surface.declared() | {"python -m habitd.train": train}
    check("declared.json", today, surface.accepts_as_much)


@pytest.mark.usefixtures("shop")
async def test_replies_keep_their_keys_and_types(tmp_path, models, monkeypatch):
    today = await Scenario(tmp_path, models, monkeypatch).play()
    check("replies.json", today, surface.has_the_same_type)
    if NEW:
        untrained = shutil.ignore_patterns("adapter")
        shutil.copytree(tmp_path / "job", RELEASES / NEW / "job", ignore=untrained)


def test_the_documented_commands_are_the_real_ones():
    page = (HERE.parents[1] / "docs" / "interface.md").read_text(encoding="utf-8")
    table = page.partition("| Command |")[2].partition("\n\n")[0]
    real, documented = dict(surface.commands()), set()
    for cell in re.findall(r"^\| (`.*?) \|", table, re.MULTILINE):
        for usage in re.findall("`(.*?)`", cell):
            group, actions = re.match(r"([a-z]+ (?=[a-z]))?([a-z\\|]+)", usage).groups("")
            for command in (f"habitd {group}{action}" for action in actions.split("\\|")):
                assert set(re.findall(r"--[\w-]+", usage)) <= real[command].keys(), usage
                documented.add(command)
    groups = {command.rpartition(" ")[0] for command in real}
    assert documented == real.keys() - groups


def leaves(value, path=""):
    if not (value and isinstance(value, dict | list)):
        return {path: value}
    members = value.items() if isinstance(value, dict) else enumerate(value)
    return {at: leaf for key, one in members for at, leaf in leaves(one, f"{path}.{key}").items()}


@pytest.mark.parametrize("file", JOBS, ids=lambda path: path.parts[-3])
def test_an_exported_job_loads_field_for_field(file):
    sent = leaves(json.loads(file.read_text()))
    sent[".job.spec.tools"] = str(file.with_name("tools.json"))
    loaded = leaves(read_bundle_file(JobBundle, file).model_dump(mode="json", by_alias=True))
    assert {path: loaded.get(path, "(gone)") for path in sent} == sent
    assert "tip" in sent.values()
    assert any(leaf for path, leaf in sent.items() if path.endswith(".origin"))  # a learnt tool's
