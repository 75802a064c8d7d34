"""The README and docs/ link to files that exist, and show only flags that their commands take."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists()
        assert not anchor or anchor in list_anchors(linked)


def test_commands_take_the_flags_shown(convoy):
    commands = re.findall(r"^  ([a-z][a-z-]*(?: [a-z-]+)?)(?:  |$)", convoy("--help").stdout, re.MULTILINE)
    shown = [
        (page.name, command, flag.replace("_", "-"))
        for page in PAGES
        for command, rest in re.findall(
            rf"convoy ({'|'.join(commands)})\b([^`#\n]*)", page.read_text().replace("\\\n", "")
        )
        for flag in re.findall(r" (--[\w-]+)", rest.split(" -- ")[0])
    ]
    assert shown
    helps = {
        command: convoy(*command.split(), "--help", "all").stdout.split()
        for command in {row[1] for row in shown}
    }
    assert [row for row in shown if row[2] not in helps[row[1]]] == []
