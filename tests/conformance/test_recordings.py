"""Replays each framework's recording. `python -m tests.conformance` makes new ones."""

import pytest

from tests.conformance.comparison import differences
from tests.conformance.frameworks import FRAMEWORKS


@pytest.mark.slow
@pytest.mark.parametrize("name", FRAMEWORKS)
def test_capybara_reads_what_the_provider_served(name, tmp_path):
    found, known = differences(FRAMEWORKS[name], tmp_path), FRAMEWORKS[name].fault
    unexpected = [
        (scenario, fact, served, read)
        for scenario, wrong in found.items()
        for fact, served, read in wrong
        if not (scenario in known["scenarios"] and fact in known["facts"])
    ]
    assert unexpected == []
    assert found.keys() >= set(known["scenarios"]), "this fault is gone, so remove it from frameworks.toml"
