"""Commands given a trace with a wrong clock or hostile text, or run in an ASCII locale."""

import json

import yaml

from capybara_collector.pipeline.batch import Batch
from capybara_collector.pipeline.codec import encode_json
from tests.support.process import cli, cli_json
from tests.support.stores import finding

ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


def imported(folder, *spans):
    (folder / "a.jsonl").write_text("\n".join(json.dumps({"span": "s", "kind": "llm"} | each) for each in spans))
    assert cli("import", "a.jsonl", cwd=folder).returncode == 0


def test_latest_is_a_run_from_the_future_only_if_there_is_no_other(tmp_path):
    imported(tmp_path, {"run": "future", "start": "2150-01-01T00:00:00Z"})
    assert cli_json("show", "latest", cwd=tmp_path)["id"] == "future"
    imported(tmp_path, {"run": "past", "start": "2020-01-01T00:00:00Z"})
    assert cli_json("show", "latest", cwd=tmp_path)["id"] == "past"


def test_a_traces_text_never_starts_a_line_of_an_error(tmp_path):
    (tmp_path / "f.json").write_bytes(encode_json(Batch.of_findings([finding(type="x\n::error::a")]).request))
    cli("import", "f.json", cwd=tmp_path)
    imported(tmp_path, {"run": "ra", "name": "\n::error::a"}, {"run": "rb", "name": "\n::error::b"})
    for words in ("findings", "--type", "typo"), ("show", "r"):
        error = cli(*words, cwd=tmp_path).stderr
        assert "::error::" in error
        assert all(line.startswith("capybara: ") for line in error.splitlines())


def configuration(folder, store):
    line = {"receivers": ["file"], "exporters": ["sqlite"]}
    data = {"receivers": {"file": {"include": ["Zoë/"]}}, "exporters": {"sqlite": {"path": store}}}
    (folder / "p.yaml").write_text(json.dumps(data | {"service": {"pipelines": {"traces": line}}}), "utf-8")


def test_print_config_writes_utf_8_in_any_locale(tmp_path):
    configuration(tmp_path, "a.db")
    printed = cli("print-config", "-c", "p.yaml", cwd=tmp_path, env=ASCII, encoding="utf-8").stdout
    assert yaml.safe_load(printed)["receivers"]["file"]["include"][0].endswith(("Zoë", "Zoë/"))


def test_a_path_that_the_locale_cannot_write_is_no_traceback(tmp_path):
    configuration(tmp_path, "Zoë.db")
    done = cli("run", "-c", "p.yaml", cwd=tmp_path, env=ASCII)
    assert (done.returncode, "Traceback" in done.stderr, "PYTHONUTF8=1" in done.stderr) == (2, False, True)
