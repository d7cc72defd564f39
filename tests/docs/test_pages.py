"""The docs agree with the code."""

import re

from tests.support import reference
from tests.support.cluster import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def test_the_reference_is_current():
    assert reference.PAGE.read_text() == reference.render(), "Run `make reference`."


def test_every_test_that_the_docs_name_exists():
    named = {name for page in PAGES for name in re.findall(r"`(test_\w+)`", page.read_text())}
    defined = {name for file in (ROOT / "tests").rglob("*.py") for name in re.findall(r"def (\w+)", file.read_text())}
    assert named
    assert named - defined == set()


def test_every_link_leads_somewhere():
    links = [(page, target) for page in PAGES for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert [(page.name, target) for page, target in links if not (page.parent / target).exists()] == []


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    listed = {(index.parent / target).resolve() for target in re.findall(r"\]\(([^)#]+)", index.read_text())}
    assert {page.resolve() for page in PAGES} - listed == {index.resolve()}


def anchors_in(page):
    titles = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_to_a_section_finds_it():
    pattern = r"\]\((?!http)([^)#]*)#([^)]+)\)"
    links = [(page, *link) for page in PAGES for link in re.findall(pattern, page.read_text())]
    lost = [link for link in links if link[2] not in anchors_in(link[0].parent / (link[1] or link[0].name))]
    assert (bool(links), lost) == (True, [])


def test_every_file_that_the_architecture_walks_through_exists():
    named = set(re.findall(r"`(stoker_(\w+)/[\w/.]*)`", (ROOT / "docs/architecture.md").read_text()))
    assert len(named) > 20
    assert [path for path, folder in named if not (ROOT / folder / path).exists()] == []
