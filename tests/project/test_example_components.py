"""docs/extending.md: its package is installed, and run by the real command."""

import json
import shutil
import subprocess
import sys

import jsonschema
import pytest
import yaml

from tests.support import otlp
from tests.support.process import ROOT, USER_ENVIRONMENT, Capybara, cli, cli_json

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("uv"), reason="needs uv")]

PIPELINE = ROOT / "examples/components/pipeline.yaml"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The environment in which a command finds the package."""
    folder = tmp_path_factory.mktemp("example")
    source = shutil.copytree(PIPELINE.parent, folder / "source")
    command = ["uv", "pip", "install", "--quiet", "--python", sys.executable, "--target", folder / "site", source]
    subprocess.run(command, env=USER_ENVIRONMENT, check=True)
    shutil.rmtree(source)
    return {"PYTHONPATH": folder / "site"}


def test_runs_are_assigned_and_findings_written(tmp_path, installed):
    with Capybara(tmp_path, "-c", PIPELINE, env=installed) as running:
        for service in "shop-eu", "billing":
            assert running.post(otlp.traces(*otlp.improvising_run(service), service=service)) == 200
    projects = {run["service"]: run["project"] for run in cli_json("runs", cwd=tmp_path)}
    assert projects == {"shop-eu": "retail", "billing": "unassigned"}
    assert "retail" in cli("cost", "--by", "project", cwd=tmp_path).stdout
    lines = [json.loads(line) for line in (tmp_path / "findings.jsonl").read_text().splitlines()]
    assert {(line["service"], line["type"]) for line in lines} == {(service, "improvised") for service in projects}


def test_a_journal_that_cannot_be_written_stops_the_start(tmp_path, installed):
    (tmp_path / "findings.jsonl").mkdir()
    done = cli("run", "-c", PIPELINE, cwd=tmp_path, env=installed | {"CAPYBARA_OTLP_HTTP": "127.0.0.1:0"})
    assert done.returncode == 2
    assert "cannot write findings.jsonl: Is a directory" in done.stderr


def test_the_schema_covers_what_is_installed(tmp_path, installed):
    text = cli("schema", cwd=tmp_path, env=installed).stdout
    assert "The project of each service." in text
    schema, config = jsonschema.Draft7Validator(json.loads(text)), yaml.safe_load(PIPELINE.read_text())
    schema.validate(config)
    config["exporters"]["journal"] = {"file": "findings.jsonl"}
    assert not schema.is_valid(config)
