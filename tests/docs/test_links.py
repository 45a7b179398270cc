"""What the manual points to exists: files, headings, commands and options."""

import re
import shlex

import pytest
import typer

from kubefront.cli import build_app
from tests.docs.pages import PAGES, ROOT, blocks, prose


def anchors(path):
    headings = re.findall(r"(?m)^#+ (.*)", prose(path))
    return {re.sub(r"[^\w -]", "", heading).strip().lower().replace(" ", "-") for heading in headings}


def is_broken(page, link):
    file, _, anchor = link.partition("#")
    target = (ROOT / page).parent / file if file else ROOT / page
    return not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors(target))


@pytest.mark.parametrize("page", PAGES)
def test_relative_links(page):
    links = re.findall(r'(?:\]\(|src=")(?!\w+:)([^)"\s]+)', re.sub(r"`[^`\n]*`", "", prose(ROOT / page)))
    assert [link for link in links if is_broken(page, link)] == []


def test_the_readme_leads_to_every_page():
    assert [page for page in PAGES[1:] if f"({page}" not in prose(ROOT / "README.md")] == []


def test_commands_that_are_only_shown_use_real_options():
    commands = typer.main.get_command(build_app()).commands
    shown = [
        (block.where, shlex.split(line, comments=True))
        for page in PAGES
        for block in blocks(page)
        if block.language == "console"
        for line in re.findall(r"(?m)^\$ (?:\S*/)?kubefront (\w.*?)(?: -- .*| [|>&\\].*)?$", block.text)
    ]
    assert shown
    for where, (name, *words) in shown:
        known = {option for parameter in commands[name].params for option in parameter.opts}
        assert {word.partition("=")[0] for word in words if word.startswith("-")} <= known | {"--help"}, where
