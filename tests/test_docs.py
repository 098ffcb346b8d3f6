"""What the docs point to is there."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", one).replace(" ", "-") for one in headings]


def test_each_mechanism_has_its_function_and_its_test():
    named = re.findall(r"`([\w/.]+)::(\w+)`", (ROOT / "docs" / "papers.md").read_text())
    assert len(named) > 30
    for path, name in named:
        source = ROOT / ("tests" if name.startswith("test_") else "") / path
        assert re.search(rf"(def|class) {name}\b", source.read_text()), f"{path}::{name}"
