"""The documentation's links resolve, its index is complete, and the architecture page agrees with the code."""

import re
from pathlib import Path

import pytest

from dev.paths import ROOT
from sublet.notebooks.loan.state_machine import TRANSITIONS

README = ROOT / "README.md"
ARCHITECTURE = ROOT / "docs" / "architecture.md"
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


def test_the_architecture_names_only_files_that_exist():
    paths = set(re.findall(r"`(\w+/[\w/.]*)`", prose(ARCHITECTURE))) - {"operator/sublet/"}
    assert "runtime/loop.py" in paths
    assert [path for path in paths if not (ROOT / "operator" / "sublet" / path).exists()] == []


def test_the_architecture_lists_the_loans_transitions():
    table = prose(ARCHITECTURE).partition("| From | To | Events |")[2].partition("\n\n")[0]
    rows = [[cell.strip() for cell in row.split("|")[1:4]] for row in table.splitlines()[2:]]
    listed = {event: (sources, targets) for sources, targets, events in rows for event in re.findall(r"\w+", events)}
    assert listed == {
        event.__name__: (", ".join(sources), ", ".join(targets) or "unchanged")
        for event, (sources, targets) in TRANSITIONS.items()
    }
