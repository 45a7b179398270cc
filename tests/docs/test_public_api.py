"""The public API is what the manual says it is."""

import importlib
import re

import pytest

from tests.docs.pages import PAGES, ROOT

PUBLIC = ("kubefront", "kubefront.operator", "kubefront.testing")


@pytest.mark.parametrize("name", PUBLIC)
def test_a_package_exports_what_the_manual_promises(name):
    row = re.search(rf"(?m)^\| `{name}` \|(.*?)\|", (ROOT / "docs/filters.md").read_text())
    package = importlib.import_module(name)
    assert re.findall(r"`(\w+)`", row[1]) == package.__all__
    assert all(hasattr(package, exported) for exported in package.__all__)


def test_the_manual_and_the_examples_import_nothing_private():
    files = [*(ROOT / page for page in PAGES), *ROOT.glob("examples/**/*.py")]
    pattern = re.compile(r"(?m)^ *(?:from|import) (kubefront[\w.]*)")
    assert {module for file in files for module in pattern.findall(file.read_text())} == set(PUBLIC)
