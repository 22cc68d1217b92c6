"""Which tests a `pytest` command runs, and that `--fail-on-skip` sees every kind of skip."""

import shutil
import subprocess
import sys

import pytest

from tests.support import selection

QUICK_AND_SLOW = """
import pytest
def test_quick(): pass
@pytest.mark.slow
def test_long(): pass
"""
SKIPS = {
    "test": "def test_it(): pytest.skip()",
    "module": "pytest.importorskip('no_such_module')",
    "empty parameters": "@pytest.mark.parametrize('each', [])\ndef test_it(each): pass",
    "xfail": "def test_it(): pytest.xfail()",
}


def run_pytest(folder, *args):
    shutil.copy(selection.__file__, folder / "conftest.py")
    (folder / "pytest.ini").write_text("[pytest]\nmarkers = slow")
    (folder / "test_both.py").write_text(QUICK_AND_SLOW)
    command = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "-p", "xdist.plugin", *args]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("args", "passed"),
    [("", 1), ("--slow", 2), ("-m slow", 1), ("-n auto test_both.py", 2), ("test_both.py::test_long", 1)],
)
def test_slow_tests_run_only_when_asked_for(tmp_path, args, passed):
    output = run_pytest(tmp_path, *args.split()).stdout
    assert f" {passed} passed" in output
    assert ("Slow tests were left out" in output) == (not args)
    assert "workers" not in output


@pytest.mark.slow
@pytest.mark.parametrize("workers", ["-n0", "-n1"])
@pytest.mark.parametrize("kind", SKIPS)
def test_a_skip_fails_the_run(tmp_path, kind, workers):
    (tmp_path / "test_skipped.py").write_text(f"import pytest\n{SKIPS[kind]}")
    done = run_pytest(tmp_path, "--fail-on-skip", workers)
    assert (done.returncode, "fails because of the skipped tests" in done.stdout) == (1, True), done.stdout
