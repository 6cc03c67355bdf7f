"""The manual stays short, and every reference to one of its pages leads somewhere."""

import re

import pytest
from support import ROOT

pytestmark = pytest.mark.release_only

MANUAL = sorted((ROOT / "docs").rglob("*.md"))
READMES = sorted(page for top in ("drivers", "tests") for page in (ROOT / top).rglob("README.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *MANUAL, *READMES]
SOURCE = ("client", "debian", "drivers", "policy", "proto", "proxy", "tests", "tools", ".ci")


def name_of(path):
    return str(path.relative_to(ROOT))


def prose_of(page):
    return re.sub(r"(?ms)^ *```.*?^ *```$", "", page.read_text())


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def resolves(link, start):
    """A link is relative to the directory of `start`, and a bare anchor is in `start` itself."""
    path, _, anchor = link.partition("#")
    target = start.parent / path if path else start
    return target.exists() and (not anchor or anchor in anchors_of(target))


def source_files():
    for top in SOURCE:
        for path in (ROOT / top).rglob("*"):
            # A package build leaves a copy of an earlier manual under debian/.
            is_built = "__pycache__" in path.parts or (top == "debian" and path.parent.name != top)
            if path.is_file() and not is_built:
                yield path


def test_a_link_needs_both_its_page_and_its_heading():
    readme = ROOT / "README.md"
    assert resolves("docs/security.md#not-promised", readme)
    assert resolves("#limits", readme)
    assert not resolves("docs/security.md#promised", readme)
    assert not resolves("security.md", readme)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose_of(page))
    assert [link for link in links if not resolves(link, page)] == []


def test_pages_that_the_source_names_exist():
    named = [
        (name_of(path), link)
        for path in source_files()
        if path.name != "test_manual_links.py"
        for link in re.findall(
            r"\bdocs/[\w/-]+\.md(?:#[\w-]+)?", path.read_text("latin-1").replace("\\-", "-")
        )
    ]
    assert named
    assert [entry for entry in named if not resolves(entry[1], ROOT / "README.md")] == []


def test_the_manual_has_at_most_20_pages_and_the_readme_lists_each():
    assert len(MANUAL) <= 20
    readme = (ROOT / "README.md").read_text()
    assert [name for name in map(name_of, MANUAL) if f"]({name})" not in readme] == []
