"""Replays each framework's recording. `python -m tests.conformance` makes new ones."""

import pytest

from tests.conformance.comparison import differences
from tests.conformance.frameworks import FRAMEWORKS


@pytest.mark.slow
@pytest.mark.parametrize("name", FRAMEWORKS)
def test_capybara_reads_what_the_provider_served(name, tmp_path):
    found, faults = differences(FRAMEWORKS[name], tmp_path), FRAMEWORKS[name].faults
    assert {scenario: wrong for scenario, wrong in found.items() if scenario not in faults} == {}
    assert faults.keys() <= found.keys(), "the library no longer has this fault, so remove it from frameworks.toml"
