"""Before 3.11.5, as in Debian 12, `re` keeps what the failed last round of a possessive group consumed.

A last alternative that never matches puts the position back, and changes nothing in later versions.
"""

import re

from tests.project.test_imports import FOLDERS
from tests.support.process import ROOT

UNGUARDED = re.compile(r"(?<!\\)(?<!\|\(\?!\))\)(?:[*+?]|\{+[\d,]+\}+)\+")


def test_each_ends_in_an_alternative_that_never_matches():
    files = [path for folder in FOLDERS for path in (ROOT / folder).rglob("*.py")]
    assert [str(path.relative_to(ROOT)) for path in files if UNGUARDED.search(path.read_text())] == []


def test_one_without_it_is_noticed():
    patterns = [r"(?:ab)++", r"(?:ab){2,}+", r"(?:ab|(?!))*+", r"\)++", r"(?:ab)+"]
    assert [each for each in patterns if UNGUARDED.search(each)] == patterns[:2]
