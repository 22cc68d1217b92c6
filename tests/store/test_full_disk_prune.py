"""`prune` on a disk that is really full. It needs the right to mount one."""

import shutil
import subprocess
from contextlib import suppress

import pytest

from tests.store.test_retention import run
from tests.support.disk_search import holding
from tests.support.process import Capybara, cli, cli_json
from tests.support.stores import fill, sql

pytestmark = pytest.mark.slow


@pytest.fixture
def disk(tmp_path):
    (folder := tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=12m", "tmpfs", folder]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("cannot mount a tmpfs")
    yield folder
    subprocess.run(["umount", folder], check=True)


def test_prune_frees_a_disk_that_the_pipeline_has_filled(tmp_path, disk):
    store = disk / "capybara.db"
    with Capybara(tmp_path, "-db", store) as running:
        sent = 0
        while running.post(run(f"xq{sent}z", 100 - sent / 10, bulk=40_000)) == 200:
            sent += 1
        assert cli_json("prune", "--max-size", "2MB", "-db", store, cwd=tmp_path)["pending"] == []
        assert running.post(run("dougal")) == 200
    assert shutil.disk_usage(disk).free > 5e6 and not holding(disk, "xq0z")
    assert sql(store, "PRAGMA integrity_check") == [("ok",)]


def test_with_no_room_at_all_it_says_so_and_a_little_is_enough(tmp_path, disk):
    fill(tmp_path, *(run(f"xq{number}z", 100 - number, bulk=40_000) for number in range(60)))
    store = shutil.copy(tmp_path / "capybara.db", disk)
    with suppress(OSError), (disk / "other").open("wb", buffering=0) as other:
        while other.write(bytes(2**16)):
            pass
    command = ("prune", "--older-than", "50d", "-db", store)
    done = cli(*command, cwd=tmp_path)
    assert (done.returncode, "nearly full" in done.stderr, "Traceback" in done.stderr) == (2, True, False)
    with (disk / "other").open("r+b") as other:
        other.truncate(other.seek(0, 2) - 2**19)
    assert cli_json(*command, cwd=tmp_path)["runs"] == 51
    assert not holding(disk, *(f"xq{number}z" for number in range(51)))
    assert sql(disk / "capybara.db", "PRAGMA integrity_check") == [("ok",)]
