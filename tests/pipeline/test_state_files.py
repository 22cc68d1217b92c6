"""LMDB files of the state folder: compaction, and damage."""

import random
import subprocess
import sys
import time
from contextlib import closing, suppress

import pytest

from capybara_collector.pipeline.errors import RetryableError
from capybara_collector.pipeline.storage import salvage
from capybara_collector.pipeline.storage.lmdb_environment import LmdbEnvironment
from tests.support.damage import DAMAGE
from tests.support.full_disk import files_limited_to


def fill(disk, seed=0, count=300):
    """Rows of all sizes in two tables, over many commits. Returns them."""
    rng, rows = random.Random(seed), {}
    tables = {name: disk.table(name) for name in "ab"}
    for _ in range(count // 10):
        with disk.writing() as txn:
            for _ in range(10):
                name, key = rng.choice("ab"), rng.randbytes(16)
                rows[name, key] = rng.randbytes(rng.choice([20, 100, 900, 6000]))
                txn.put(key, rows[name, key], db=tables[name])
    return rows


def rows_of(disk):
    tables = {name: disk.table(name) for name in "ab"}
    with disk.reading() as txn:
        return {(name, key): value for name, table in tables.items() for key, value in txn.cursor(table)}


def test_compacting_leaves_no_deleted_key_or_value_and_tables_stay_usable(tmp_path):
    with closing(LmdbEnvironment(tmp_path, "it")) as disk:
        rows, table = fill(disk, count=2000), disk.table("a")
        deleted = {key: rows.pop((name, key)) for name, key in list(rows) if name == "a" and key[-1] % 2}
        with disk.writing() as txn:
            for key in deleted:
                txn.delete(key, db=table)
        (tmp_path / "data.mdb.damaged-1").write_bytes(disk.path.read_bytes())
        disk.compact()
        left = b"".join(path.read_bytes() for path in tmp_path.iterdir())
        assert not [key for key, value in deleted.items() if key in left or value[:16] in left]
        with disk.writing() as txn:
            txn.put(b"new", b"row", db=table)
        assert rows_of(disk) == rows | {("a", b"new"): b"row"}


def test_compacting_on_a_full_disk_leaves_the_file_whole(tmp_path):
    with closing(LmdbEnvironment(tmp_path, "it")) as disk:
        rows = fill(disk)
        with files_limited_to(2**16), pytest.raises(RetryableError, match="cannot compact it"):
            disk.compact()
        assert rows_of(disk) == rows
    assert [path.name for path in tmp_path.iterdir()] == ["data.mdb"]


def test_a_kill_while_compacting_loses_nothing(tmp_path):
    with closing(LmdbEnvironment(tmp_path, "it")) as disk:
        rows = fill(disk, count=1000)
    script = f"import sys, pathlib; from {LmdbEnvironment.__module__} import LmdbEnvironment\n"
    script += "disk = LmdbEnvironment(pathlib.Path(sys.argv[1]), 'it'); print(flush=True)\nwhile True: disk.compact()"
    for pause in (0.003, 0.01, 0.02, 0.05):
        with subprocess.Popen([sys.executable, "-P", "-c", script, tmp_path], stdout=subprocess.PIPE) as child:
            assert child.stdout.readline()
            time.sleep(pause)
            child.kill()
        with closing(LmdbEnvironment(tmp_path, "it")) as disk:
            assert rows_of(disk) == rows
        assert [path.name for path in tmp_path.iterdir()] == ["data.mdb"]


@pytest.mark.parametrize("seed", range(4))
def test_a_sound_file_is_never_taken_for_damaged(tmp_path, seed):
    rng = random.Random(seed)
    for _ in range(30):
        with closing(LmdbEnvironment(tmp_path, "it")) as disk:
            assert not disk.repairs
            table = disk.table(rng.choice("ab"))
            for _ in range(rng.randrange(3)):
                with disk.writing() as txn:
                    for key in (b"%d" % rng.randrange(rng.choice([3, 900])) for _ in range(rng.randrange(400))):
                        if rng.random() < 0.4:
                            txn.delete(key, db=table)
                        else:
                            txn.put(key, bytes(rng.choice([0, 50, 2040, 5000, 40000])), db=table)
                    if rng.random() < 0.1:
                        txn.drop(table)


@pytest.mark.parametrize("how", DAMAGE)
@pytest.mark.parametrize("thorough", [True, False])
def test_a_damaged_file_is_named_and_quarantined_and_what_is_left_can_be_used(
    tmp_path, caplog, monkeypatch, how, thorough
):
    if not thorough:
        monkeypatch.setattr(salvage, "_CHECKED_ROW_BY_ROW", 0)
    with closing(LmdbEnvironment(tmp_path, "it")) as disk:
        rows = fill(disk)
    whole = disk.path.read_bytes()
    for seed in range(5):
        caplog.clear()
        disk.path.write_bytes(damaged := DAMAGE[how](whole, random.Random(seed)))
        with closing(LmdbEnvironment(tmp_path, "it")) as disk:
            for _ in range(2):
                with suppress(RetryableError):  # in a large file, LMDB is the first to see a damaged row
                    left, more = rows_of(disk), fill(disk, seed=1, count=20)
                    break
            assert rows_of(disk) == left | more
        if left.keys() != rows.keys() and how != "bytes flipped":
            assert f"{disk.path} is damaged" in caplog.text
            assert damaged in [path.read_bytes() for path in tmp_path.glob("data.mdb.damaged-*")]
        if how in ("one page zeroed", "first page zeroed", "first two pages zeroed"):
            assert len(rows.items() & left.items()) > 0.9 * len(rows)


def test_a_row_that_does_not_decode_is_left_out_and_its_file_named_once(tmp_path, caplog):
    with closing(LmdbEnvironment(tmp_path, "it")) as disk:
        assert [disk.decoded(int, value) for value in (b"1", None, b"x", b"y")] == [1, None, None, None]
    assert caplog.text.count(str(disk.path)) == 1
