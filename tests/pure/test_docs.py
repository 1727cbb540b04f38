"""The links between the documentation's pages lead somewhere, and the README's index lists every page."""

import re
from pathlib import Path

import pytest

from dev.paths import ROOT

README = ROOT / "README.md"
DOCS = sorted({page.resolve() for page in (ROOT / "docs").rglob("*.md")})


def prose(page: Path) -> str:
    """The page's text without its code blocks, whose comments look like headings."""
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page: Path) -> set[str]:
    """The anchors that GitHub gives to the page's headings."""
    headings = re.findall(r"^#+ (.+)$", prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def relative_links(page: Path) -> list[tuple[Path, str]]:
    """The file and the anchor of each link that stays inside the repository."""
    text = re.sub(r"`[^`]*`", "", prose(page))
    links = re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", text)
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in links]


@pytest.mark.parametrize("page", [README, ROOT / "CHANGELOG.md", *DOCS], ids=lambda page: str(page.relative_to(ROOT)))
def test_every_relative_link_resolves(page):
    broken = [
        f"{target}#{anchor}"
        for target, anchor in relative_links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_readme_links_to_every_page():
    assert set(DOCS) - {target for target, _ in relative_links(README)} == set()
