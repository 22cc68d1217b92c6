"""Compiled patterns are kept between commands, and whatever happens to them, secrets are still masked."""

import json
import os

import pytest

from tests.support.process import cli

pytestmark = pytest.mark.slow

SECRET = "AKIA" + "Q7R2M4XW9TB3LZ6D"


def assert_masks(folder, store, env=None):
    messages = [{"role": "user", "content": f"My key is {SECRET}"}, {"role": "assistant", "content": "Noted."}]
    (folder / "chat.json").write_text(json.dumps(messages))
    done = cli("import", "chat.json", "-db", store, cwd=folder, env=env, fresh=True)
    assert done.returncode == 0, done.stderr
    shown = cli("show", "latest", "-db", store, cwd=folder).stdout
    assert "My key is [REDACTED" in shown
    assert SECRET not in shown


def test_patterns_are_compiled_once_and_again_if_damaged(tmp_path):
    kept = tmp_path / "home/.cache/capybara/compiled"
    kept.mkdir(parents=True)
    (kept / "old").touch()
    os.utime(kept / "old", (0, 0))
    assert_masks(tmp_path, "first.db")
    inodes = {path: path.stat().st_ino for path in kept.iterdir()}
    assert inodes
    assert kept / "old" not in inodes

    assert_masks(tmp_path, "second.db")
    assert {path: path.stat().st_ino for path in kept.iterdir()} == inodes

    for number, path in enumerate(inodes):
        path.write_bytes(path.read_bytes()[: 100 * (number % 2)])
    assert_masks(tmp_path, "third.db")
    assert all(path.stat().st_size > 100 for path in inodes)


def test_the_folder_need_not_be_writable(tmp_path):
    (tmp_path / "file").touch()
    assert_masks(tmp_path, "capybara.db", {"XDG_CACHE_HOME": tmp_path / "file"})
