"""The manual's links lead somewhere, and benchmarks/figures.py writes only within its regions."""

import re
from pathlib import Path

import figures
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


def test_a_figure_replaces_its_own_region_and_keeps_its_layout(tmp_path):
    layout = "<!--slot-->\n\n{}\n\n<!--end-->\n\nIt needs <!--slot-headline-->{}<!--end-->.\n"
    page = tmp_path / "README.md"
    page.write_text(layout.format("| old |\n| table |", "more"))
    figures.write("slot", r"| new \1 |", tmp_path)
    assert page.read_text() == layout.format(r"| new \1 |", "more")
    figures.write("slot-headline", "fewer", tmp_path)
    assert page.read_text() == layout.format(r"| new \1 |", "fewer")
    with pytest.raises(LookupError, match="<!--survey-->"):
        figures.write("survey", "lost", tmp_path)
