"""Editors and type checkers resolve `capybara_collector.*`, through the links in src/."""

import jedi
import pytest

from tests.project.test_imports import FOLDERS
from tests.support.process import ROOT


def test_every_packaged_folder_has_its_link():
    links = {path.name: path.resolve() for path in (ROOT / "src/capybara_collector").iterdir() if path.is_symlink()}
    assert links == {folder: (ROOT / folder).resolve() for folder in FOLDERS}


@pytest.mark.parametrize("folder", ["tests", "cli"])
def test_go_to_definition_reaches_the_source(folder):
    code = "from capybara_collector.store.reader import read_store"
    script = jedi.Script(code, path=ROOT / folder / "new.py", project=jedi.Project(ROOT))
    [definition] = script.goto(follow_imports=True)
    assert definition.module_path.resolve() == (ROOT / "store/reader.py").resolve()
