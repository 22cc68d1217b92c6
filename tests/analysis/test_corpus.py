"""Every detector is exactly right on the corpus, with content and without."""

import pytest

from capybara_collector.analysis.accuracy import read_labels
from capybara_collector.analysis.detector_set import PanelSettings
from capybara_collector.cli.options import Options
from capybara_collector.cli.pipelines.evaluation import evaluate
from tests.support.corpus import FOLDERS, config_of


@pytest.mark.parametrize("no_content", [False, True], ids=["content", "no-content"])
@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_the_corpus_has_no_miss_and_no_false_alarm(folder, no_content):
    scores = evaluate(folder / "labels.json", [], Options(no_content=no_content), config_of(folder))
    assert [score for score in scores if score.f1 < 1] == []


def test_every_detector_has_a_positive():
    expected = {
        folder.name: {name for case in labels.cases for name in case.expect if name in labels.types}
        for folder in FOLDERS
        for labels in [read_labels(folder / "labels.json")]
    }
    # The findings of `rules` are named by its users.
    covered = set().union(*expected.values(), ["rules"] if expected.get("rules") else [])
    assert set(PanelSettings.model_fields) - covered == set()
