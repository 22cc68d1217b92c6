"""Installed outside the checkout, with only its declared dependencies, it is the same product."""

import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.project.test_imports import FOLDERS
from tests.support import otlp
from tests.support.process import ROOT, USER_ENVIRONMENT, Capybara, cli, cli_json

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("uv"), reason="needs uv")]

MARKERS = ["src/capybara_collector/__init__.py", "src/capybara_collector/py.typed"]


def call(*command, cwd):
    done = subprocess.run(command, cwd=cwd, env=USER_ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def from_wheel(source):
    call("uv", "build", "--wheel", "--out-dir", "../dist", cwd=source)
    [wheel] = source.parent.glob("dist/*.whl")
    files = [path for folder in FOLDERS for path in (source / folder).rglob("*") if path.is_file()]
    with zipfile.ZipFile(wheel) as archive:
        shipped = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert shipped == {f"capybara_collector/{path.relative_to(source)}" for path in files} | {
        name.removeprefix("src/") for name in MARKERS
    }
    return wheel


def from_git(source):
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for command in ["init"], ["add", "."], [*author, "commit", "-m", "All"]:
        call("git", *command, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.fixture
def source(tmp_path):
    """A copy of the project, beside an empty virtual environment."""
    source = tmp_path / "source"
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    (source / "src/capybara_collector").mkdir(parents=True)  # without its links, which Windows does not check out
    for name in "pyproject.toml", "README.md", "LICENSE", ".gitignore", *MARKERS:
        shutil.copy(ROOT / name, source / name)
    call("uv", "venv", "--python", sys.executable, "venv", cwd=tmp_path)
    return source


@pytest.mark.parametrize("package", [from_wheel, from_git])
def test_installed(tmp_path, source, package):
    call("uv", "pip", "install", "--python", "venv", package(source), cwd=tmp_path)
    shutil.rmtree(source)
    installed = {"program": tmp_path / "venv/bin/capybara"}

    with Capybara(tmp_path, **installed) as running:
        assert running.post(otlp.traces(*otlp.improvising_run())) == 200
    [run] = cli_json("runs", cwd=tmp_path, **installed)
    assert (run["spans"], run["findings"]) == (4, ["improvised"])
    assert run["cost_usd"] > 0
    listing = cli_json("components", cwd=tmp_path, **installed)
    assert [
        row["description"] for rows in listing.values() for row in rows if "Cannot be loaded" in row["description"]
    ] == []
    demo = cli("demo", cwd=tmp_path, **installed)
    assert demo.returncode == 0, demo.stderr


def test_reinstalling_ships_no_stale_file(tmp_path, source):
    def reinstall():
        call("uv", "pip", "install", "--no-deps", "--python", "venv", source, cwd=tmp_path)
        found = tmp_path.glob("venv/lib/*/site-packages/capybara_collector/store/extra_*.py")
        return {path.name: path.read_text() for path in found}

    for name in "extra_edited.py", "extra_deleted.py":
        (source / "store" / name).write_text("OLD = 1")
    assert len(reinstall()) == 2
    (source / "store/extra_edited.py").write_text("NEW = 1")
    (source / "store/extra_deleted.py").unlink()
    assert reinstall() == {"extra_edited.py": "NEW = 1"}
