"""Where the judges keep their verdicts: a folder for each run, since a reason may quote it and must go with it."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from capybara_collector.pipeline.storage.location import Location, state_dir_of


def verdicts_folder(store: Location) -> Path:
    return state_dir_of(store) / "judges"


def forget_verdicts(store: Location, traces: Iterable[str]) -> None:
    if (folder := verdicts_folder(store)).exists():
        for trace in traces:
            shutil.rmtree(folder / trace, ignore_errors=True)  # Most runs have none.
