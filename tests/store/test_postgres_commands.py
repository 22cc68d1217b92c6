"""Commands, the terminal interface and the web page on PostgreSQL, none of which may show its password."""

import json
import subprocess
from contextlib import suppress
from urllib.parse import quote

import psycopg
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from psycopg.conninfo import conninfo_to_dict

from capybara_collector.cli.options import Options
from capybara_collector.cli.pipelines.configuration import load
from capybara_collector.pipeline.config.printing import to_yaml
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.storage.location import Dsn, state_dir_of
from capybara_collector.store.location import parse_location
from capybara_collector.store.reader import read_store
from tests.debugger.test_judges import model  # noqa: F401
from tests.exporters.test_webhook import receiving, request
from tests.support import shop, tui
from tests.support.browser import serving
from tests.support.harness import pass_through
from tests.support.otlp import improvising_run, llm, says, trace_id, traces
from tests.support.postgres import PASSWORD, USER
from tests.support.process import CAPYBARA, ROOT, Capybara, cli, free_ports, wait_for
from tests.support.stores import exporter_of, finding, sql, views_of, write
from tests.support.terminal import Terminal

WORKER = """
receivers: {otlp: {protocols: {http: {endpoint: "${env:CAPYBARA_OTLP_HTTP:-127.0.0.1:0}"}}}}
processors: {normalise: , detect: }
exporters: {postgres: %s}
service:
  state_dir: state
  pipelines: {traces: {receivers: [otlp], processors: [normalise, detect], exporters: [postgres]}}
"""


def configured(folder, exporter):
    folder.mkdir(exist_ok=True)
    (path := folder / "worker.yaml").write_text(WORKER % exporter)
    return str(path)


def leaks(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and path.name != "worker.yaml"]
    return [path for path in files if PASSWORD in str(path) or PASSWORD.encode() in path.read_bytes()]


@pytest.mark.slow
def test_commands_that_write_work_on_it(tmp_path, dsn, model):  # noqa: F811
    def run(*words, status=0, env=None):
        done = cli(*words, cwd=tmp_path, env={"CAPYBARA_DB": dsn} | (env or {}))
        assert (done.returncode, PASSWORD in done.stdout + done.stderr) == (status, False), done.stderr
        return done.stdout + done.stderr

    shown = dsn.replace(f":{PASSWORD}", "")
    assert f"capybara -db {shown} findings" in run("demo", "-db", dsn.replace("postgresql:", "postgres:"))
    (tmp_path / "spans.jsonl").write_text('{"run": "mine", "span": "root", "kind": "agent"}')
    assert f"into {shown}." in run("import", "spans.jsonl")
    assert " 0 findings added, 0 changed, 0 withdrawn" in run("analyse")
    first = json.loads(run("findings", "--json", "--finding", "improvised"))[0]
    run("mute", first["fingerprint"], "--reason", "known")
    assert "known" in run("mute")
    run("relevance", first["run"], "--url", model.url, "--model", "m")
    assert sql(Dsn(dsn), "SELECT run FROM v_findings WHERE type = 'off_topic'") == [(first["run"],)]
    assert "The dead-letter queues are empty" in run("resend")

    agent = shop.install(ROOT / "tests/support/agents/plain.py", tmp_path)
    with shop.model() as (env, _):
        run("exec", "--", *agent, env=env | shop.WITH_SDK)
    run("export", "latest", "-o", "cases", "--", *agent)
    replayed = run("replay", "latest", "--json", "--", *agent, env=shop.NO_MODEL | shop.WITH_SDK)
    assert f'"store":"{shown}"' in replayed
    [case] = (tmp_path / "cases").glob("case_*.json")
    assert "improvised" in run("check", case, "-db", dsn, "--", *agent, status=1, env=shop.NO_MODEL | shop.WITH_SDK)
    assert "Deleted" in run("prune", "--max-size", "0B")
    assert sql(Dsn(dsn), "SELECT id FROM runs UNION SELECT id FROM bodies") == []
    assert (leaks(tmp_path), list(tmp_path.glob("*.db*"))) == ([], [])


@pytest.mark.slow
def test_two_workers_on_one_machine_fill_it_through_a_restart(tmp_path, postgres, dsn):
    folders = [tmp_path / name for name in "ab"]
    one, other = (Capybara(each, "-c", configured(each, f"{{dsn: '{dsn}'}}")) for each in folders)
    follow = [CAPYBARA, "findings", "--follow", "--json", "-db", dsn]
    out = tmp_path / "out"
    with one, other, out.open("w") as file, subprocess.Popen(follow, stdout=file, stderr=file) as following:
        try:
            assert one.post(traces(*improvising_run("before"))) == 200
            wait_for(lambda: trace_id("before").hex() in out.read_text())
            postgres.stop()
            assert other.post(traces(*improvising_run("after"))) == 503
            wait_for(lambda: "still following" in out.read_text())
            postgres.start()
            assert [each.post(traces(*improvising_run("after"))) for each in (other, one)] == [200, 200]
            wait_for(lambda: trace_id("after").hex() in out.read_text())
        finally:
            following.terminate()
    assert "senders are asked to retry" in other.log
    assert sql(Dsn(dsn), "SELECT spans, type FROM v_runs JOIN v_findings USING (run)") == [(4, "improvised")] * 2
    assert leaks(tmp_path) == []


def test_the_default_pipeline_and_the_interface_run_on_it(tmp_path, dsn):
    with Terminal(tmp_path, "-db", dsn) as terminal:
        terminal.shows("● HTTP")
        write(Dsn(dsn), views_of(tmp_path, traces(*improvising_run())))
        terminal.shows("What does ACME trade at?")
        assert terminal.quit() == 0
        assert PASSWORD not in terminal.text
    assert [path.name.startswith("127.0.0.1-") for path in (tmp_path / "home/.local/state/capybara").iterdir()] == [
        True
    ]
    assert leaks(tmp_path) == []


@pytest.mark.slow
@tui.in_a_loop
async def test_the_interface_outlives_a_restart(postgres, dsn):
    store = await tui.fill(Dsn(dsn), *improvising_run())
    async with tui.browsing(store) as user:
        await user.sees("get_price")
        postgres.stop("immediate")
        await user.press("tab", "down", "down")
        await user.sees("cannot read the store")
        assert PASSWORD not in user.screen
        postgres.start()
        await tui.fill(store, llm("root", [says("user", "Still there?")], "Yes.", trace="later", at=60))
        await user.sees("Still there?")


def test_the_page_is_served_from_it_through_a_restart(tmp_path, postgres, dsn):
    write(Dsn(dsn), views_of(tmp_path, traces(*improvising_run())), [finding()])
    with serving(dsn) as served:
        [run] = served.get("/api/runs?q=acme+trades")["runs"]
        part = f"/api/runs/{run['id']}/node/3?revision={served.get('/api/runs/latest')['revision']}"
        postgres.stop()
        for path in ("/api/runs", part):
            status, _, body = served.request(path)
            assert (status, PASSWORD.encode() in body) == (503, False)
        postgres.start()
        assert "212.65" in json.dumps(served.get(part))


def test_a_webhooks_command_names_the_store_without_its_password(tmp_path, dsn):
    with receiving() as hook:
        exporters = {"webhook": {"endpoint": hook.url}} | exporter_of(Dsn(dsn))
        pass_through(tmp_path, [request(finding())], exporters=exporters)
    assert f"-db {dsn.replace(f':{PASSWORD}', '')}" in (told := json.dumps(hook.messages))
    assert (PASSWORD in told, leaks(tmp_path)) == (False, [])


def test_a_server_that_is_down_at_the_start_is_an_error(tmp_path):
    url = f"postgresql://{USER}:{PASSWORD}@127.0.0.1:{free_ports(1)[0]}/traces"
    done = cli("run", "-c", configured(tmp_path, f"{{dsn: '{url}'}}"), cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n"), PASSWORD in done.stderr) == (2, 1, False)
    assert "cannot open the store postgresql://capybara@127.0.0.1" in done.stderr and "refused" in done.stderr


SPELLINGS = [
    "postgresql://{user}:{password}@127.0.0.1:{port}/postgres",
    "postgres://127.0.0.1:{port}/postgres?user={user}&password={password}",
    "postgresql://{user}@127.0.0.1:{port}/postgres?sslpassword={password}&password=wrong",
    "host=127.0.0.1 port={port} user={user} password={password} dbname=postgres",
    "password = '{password}' host=127.0.0.1 port={port} user={user} dbname=postgres",
    "postgresql://{user}:{password}@127.0.0.1:{port}/postgres?nonsense=1",
    "postgresql://{user}:{password}@[::1/postgres",
    "postgresql://{user}:{password}%zz@127.0.0.1:{port}/postgres",
    "postgresql://{user}:{password}/postgres",
    "postgresql://{user}:a,{password},b@127.0.0.1:{port}/postgres",
    "postgresql:/{user}:{password}@127.0.0.1:{port}/postgres",
    "{user}:{password}@127.0.0.1/postgres",
    "postgresql//{user}:{password}@127.0.0.1/postgres",
    "postgresql+psycopg://{user}:{password}@127.0.0.1:{port}/postgres",
    "Host=127.0.0.1;Port={port};Password={password}",
    "host=127.0.0.1 port={port} password=a {password}",
    "host=127.0.0.1 port={port} password=a {password}=b",
]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_no_spelling_of_a_dsn_lets_its_password_out(tmp_path, postgres, spelling):
    text = spelling.format(user=USER, password="S3CRET", port=postgres.port)
    said = []
    with pytest.raises(CapybaraError) as refusal:
        said.append(repr(store := parse_location(text, "-db")) + str(state_dir_of(store)))
        with read_store(store):
            pass
    for exporter in (
        f"{{dsn: {json.dumps(text)}}}",
        json.dumps(text),
        f"{{dns: {json.dumps(text)}}}",
        f"{{dsn: {text}}}",
    ):
        try:
            said.append(to_yaml(load(configured(tmp_path, exporter), Options())))
        except CapybaraError as error:
            said.append(str(error))
    assert "S3CRET" not in "".join([*said, str(refusal.value)])


def test_a_password_with_marks_that_should_be_escaped_is_never_taken_for_a_host():
    @settings(max_examples=300)
    @given(st.lists(st.sampled_from([*"@/:?#&=%, '\\[]", "S3CRET", "S3CRET", "12"]), max_size=5).map("".join))
    def check(password):
        assert Dsn(f"postgresql://me:{quote(password, safe='')}@db.invalid/traces").place == "db.invalid/traces"
        for text in (f"postgresql://me:{password}@db.invalid/traces", f"postgresql://db.invalid/?password={password}"):
            with suppress(ValueError, psycopg.Error):
                shown, dialled = repr(Dsn(text)), conninfo_to_dict(text)
                dialled.pop("password", None)
                assert "S3CRET" not in shown + repr(dialled)

    check()


def test_db_moves_the_store_between_databases_and_keeps_its_retention(tmp_path, monkeypatch):
    def stores(config, db=None):
        [pipeline, *_] = load(config, Options(db)).plan.pipelines
        return [
            (each.id, each.settings.store_location(), each.settings.retention.max_age) for each in pipeline.exporters
        ]

    url, file = Dsn("postgresql://db.invalid/traces"), tmp_path / "s.db"
    config = configured(tmp_path, "{retention: {max_age: 1h}}")
    assert stores(None, url) == [("postgres", url, None)]
    assert stores(config, file) == [("sqlite", file, 3600)]
    with pytest.raises(CapybaraError, match=r"exporters\.postgres\.dsn: is required"):
        stores(config)
    monkeypatch.setenv("CAPYBARA_DB", url.secret)
    assert (stores(config), stores(None)) == ([("postgres", url, 3600)], [("postgres", url, None)])
