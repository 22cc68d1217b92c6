"""What each release wrote to disk, for the tests that it still opens.

`data/released-VERSION.tar.xz` is never edited. To record one, install the release somewhere and run
`python -m tests.support.released PATH/TO/capybara tests/data/released-VERSION.tar.xz`. An archive holds:

    server/          a pipeline's folder after `kill -9`: its store, state folder, followed files and pages
    gate/            a project with a stored run, its baseline, its golden and its exported case
    no-content/      the labelled corpus, stored with its content dropped, so that only signals show its findings
    postgres.sql     a dump of a store in PostgreSQL
    expected.json    what the release's own commands and Python API read from each store
"""

import asyncio
import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

from aiohttp import web

from capybara_collector.pipeline.storage.location import Dsn
from tests.support import otlp, shop, transcripts
from tests.support.captures import captures
from tests.support.postgres import Server, programs
from tests.support.process import ROOT, Capybara, cli, cli_json
from tests.support.stores import sql
from tests.support.upstream import Answer, Upstream, until

ARCHIVES = sorted((ROOT / "tests/data").glob("released-*.tar.xz"))
VIEWS = ("v_runs", "v_spans", "v_model_calls", "v_tool_calls", "v_findings")
_LIBRARIES = ("openinference-langgraph/", "otel-openai-v2-default/", "pydantic-ai-anthropic/")

# The windows are a century long, so that nothing in the state folder has expired when a test opens it.
PIPELINE = """\
receivers:
  otlp: {protocols: {http: {endpoint: "${env:CAPYBARA_OTLP_HTTP}"}}}
  file: {include: [traces]}
  claude: {since: 5200w}
  capture:
processors:
  normalise:
  price:
  redact:
  detect: {idle: 1h, late_window: 5200w}
  sample: {sampling_percentage: 0, decision_wait: 5200w, late_window: 5200w}
exporters:
  sqlite:
  html:
  sarif:
  webhook: {endpoint: "${env:WEBHOOK_URL}", format: json, repeat_after: 5200w}
  otlp_http: {endpoint: "${env:UPSTREAM}"}
  otlp_http/sampled: {endpoint: "${env:SAMPLED}"}
service:
  pipelines:
    traces:
      receivers: [otlp, file, claude, capture]
      processors: [normalise, price, redact, detect]
      exporters: [sqlite, html, sarif, webhook, otlp_http]
    logs:
      receivers: [otlp]
      processors: [normalise, price, redact, detect]
      exporters: [sqlite]
    traces/sampled:
      receivers: [otlp]
      processors: [normalise, price, redact, detect, sample]
      exporters: [otlp_http/sampled]
"""

# Run by the release's Python, and by ours. It spells every stored field by name, through the documented API.
READ_STEPS = """
import json, sys
from pathlib import Path
from capybara_collector.pipeline.storage.location import Dsn
from capybara_collector.store.reader import RunFilter, read_store

def named(value):
    if fields := getattr(value, "__struct_fields__", None):
        return {field: named(getattr(value, field)) for field in fields}
    if isinstance(value, dict):
        return {str(key): named(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return [named(each) for each in value]
    return value.hex() if isinstance(value, bytes) else value

with read_store(Dsn(sys.argv[1]) if "://" in sys.argv[1] else Path(sys.argv[1])) as store:
    runs = {run.trace: store.load(run.key).steps for run in store.runs(RunFilter(everything=True))}
print(json.dumps({trace: {step.identity: named(step) for step in steps} for trace, steps in runs.items()}))
"""

_CAPTURE = """
import capybara
capybara.capture("What is RRF?", "It merges rankings.", chunks=[{"content": "RRF merges rankings."}], pipeline="docs")
"""


def unpack(archive, folder):
    """Returns what the release read from its stores."""
    with tarfile.open(archive) as files:
        files.extractall(folder, filter="data")
    return json.loads((folder / "expected.json").read_text())


def restore(dump, url):
    """Load a PostgreSQL dump into an empty database."""
    subprocess.run(
        [programs() / "psql", "-q", "-v", "ON_ERROR_STOP=1", "-f", dump, url], check=True, capture_output=True
    )


def quote_run(trace, result, at=0):
    """A run whose one tool call returns `result`."""
    return otlp.traces(
        otlp.tool("get_quote", {"sku": trace}, result, trace=trace, at=at), otlp.root(trace=trace, at=at)
    )


@asynccontextmanager
async def destinations(answer=lambda _: Answer()):
    """Yields the variables that PIPELINE needs, and the servers that they name."""
    async with Upstream("http", answer) as upstream, Upstream("http") as sampled, _Webhook("http") as webhook:
        servers = {"UPSTREAM": upstream, "SAMPLED": sampled, "WEBHOOK_URL": webhook}
        yield {name: f"http://127.0.0.1:{server.port}" for name, server in servers.items()}, *servers.values()


class _Webhook(Upstream):
    async def _post(self, request):
        self.calls.append(await request.json())
        return web.Response(text="ok")


def commands_for(runs):
    """The read-only commands whose JSON is compared."""
    listings = ["runs --all", "findings", "findings --group", "cost --by model", "coverage", "search refund", "mute"]
    return listings + [f"show {run['trace_id']}" for run in runs]


def read_views(store):
    rows = {view: sorted(sql(store, f"SELECT * FROM {view}"), key=str) for view in VIEWS}
    return json.loads(json.dumps(rows, default=float))


def read_steps(python, store):
    return json.loads(subprocess.run([python, "-P", "-c", READ_STEPS, store], check=True, capture_output=True).stdout)


def _read_all(program, folder, db):
    def run(command):
        return cli_json(*command.split(), "-db", db, cwd=folder, program=program, env={"TZ": "UTC"})

    store = Dsn(db) if "://" in db else folder / db
    return {
        "commands": {command: run(command) for command in commands_for(run("runs --all"))},
        "views": read_views(store),
        "steps": read_steps(program.with_name("python"), db if "://" in db else store),
    }


def _mute_one(program, folder, db):
    options = {"cwd": folder, "program": program}
    loop = next(each for each in cli_json("findings", "-db", db, **options) if each["type"] == "loop")
    assert cli("mute", loop["fingerprint"], "--reason", "known", "-db", db, **options).returncode == 0


def _write_followed_files(folder):
    refund = [("user", "Where is my refund?"), ("assistant", "The refund is on its way.")]
    llm = transcripts.span("r1", "turn", "llm", 1, refund, model="gpt-4o", provider="openai", tokens_in=9, tokens_out=4)
    transcripts.write(folder / "traces/a.jsonl", [transcripts.span("r1", "root", "agent"), llm])
    cached = {"cache_creation_input_tokens": 70, "cache_creation": {"ephemeral_1h_input_tokens": 30}, "speed": "fast"}
    log = transcripts.Log().user("List the files").call("m1", "c1", command="ls").result("c1", "a.py")
    transcripts.write(folder / "home/.claude/projects/shop/s1.jsonl", log.reply("m2", "One.", usage=cached).lines)
    env = {"PYTHONPATH": ROOT / "sdk/python", "CAPYBARA_HOME": folder / "home/.capybara"}
    assert cli("-c", _CAPTURE, cwd=folder, env=env, program=sys.executable).returncode == 0


async def _record_server(program, folder):
    """The upstream takes the first runs, refuses one for good, and is then down."""
    folder.mkdir()
    (folder / "pipeline.yaml").write_text(PIPELINE)
    _write_followed_files(folder)
    status = 200
    async with destinations(lambda _: Answer(status)) as (env, *_):
        with Capybara(folder, "-c", "pipeline.yaml", env=env, program=program) as running:

            async def post(*requests):
                for request in requests:
                    assert await asyncio.to_thread(running.post, request) == 200
                await asyncio.sleep(8)

            await post(*(r for each in captures() if each.name.startswith(_LIBRARIES) for r in each.requests()))
            await post(*(quote_run(f"learned{n}", {"price": n, "currency": "EUR"}, n) for n in range(12)))
            await post(otlp.traces(*otlp.improvising_run("alerted")))
            status = 400
            await post(otlp.traces(otlp.span("set aside", trace="refused", parent=None)))
            await until(lambda: "set aside 1 spans" in running.log)
            status = 503
            ids = {"session.id": "chat-7", "user.id": "ada", "gen_ai.response.id": "resp-1", "gen_ai.system": "openai"}
            await post(otlp.traces(otlp.llm("queued", [otlp.says("user", "Hi")], "Hello", extra=ids, trace="held")))
            await post(otlp.traces(*otlp.improvising_run("open")[:-1], service="open shop"))
            running.kill()
    await asyncio.sleep(1)
    _mute_one(program, folder, "capybara.db")
    for log in folder.glob("run-*.log"):
        log.unlink()


def _record_gate(program, folder):
    folder.mkdir()
    shop.install(ROOT / "tests/support/agents/plain.py", folder)
    # Under neutral names, since a trace records the paths of the program and of the files in a traceback.
    sdk, venv = shutil.copytree(ROOT / "sdk/python", folder.with_name("sdk")), folder.with_name("venv")
    venv.symlink_to(sys.prefix)
    with shop.model() as (env, _):
        for command in (
            "exec -- python plain.py",
            "findings --write-baseline baseline.json",
            "export latest --golden -o golden.json",
            "export latest -- python plain.py",
        ):
            done = cli(
                *command.split(), cwd=folder, env=env | {"PYTHONPATH": sdk, "PATH": venv / "bin"}, program=program
            )
            assert done.returncode == 0, done.stderr
    shutil.rmtree(sdk)
    venv.unlink()
    (folder / "ran").unlink()


def _record_no_content(program, folder):
    folder.mkdir()
    done = cli("import", "-no-content", *ROOT.glob("corpus/*/traces.jsonl"), cwd=folder, program=program)
    assert done.returncode == 0, done.stderr
    return cli_json("findings", cwd=folder, program=program)


def _record_postgres(program, root):
    server, folder = Server(), root / "server"
    try:
        server.start()
        url = server.create_database()
        for command in (["demo"], ["import", "traces", "home/.claude/projects"]):
            env = {"XDG_STATE_HOME": root / "postgres-state"}
            done = cli(*command, "-db", url, cwd=folder, program=program, env=env, stdin=subprocess.DEVNULL)
            assert done.returncode == 0, done.stderr
        shutil.rmtree(root / "postgres-state")
        _mute_one(program, folder, url)
        subprocess.run([programs() / "pg_dump", "--no-owner", "-f", root / "postgres.sql", url], check=True)
        return _read_all(program, folder, url)
    finally:
        server.remove()


def record(program, archive):
    with tempfile.TemporaryDirectory(prefix="released-") as name:
        root = Path(name)
        asyncio.run(_record_server(program, root / "server"))
        _record_gate(program, root / "gate")
        expected = {"sqlite": _read_all(program, root / "server", "capybara.db")}
        expected["no-content"] = _record_no_content(program, root / "no-content")
        expected["postgres"] = _record_postgres(program, root)
        (root / "expected.json").write_text(json.dumps(expected))
        with tarfile.open(archive, "w:xz") as files:
            for path in sorted(root.iterdir()):
                files.add(path, path.name, filter=lambda each: None if "__pycache__" in each.name else each)


if __name__ == "__main__":
    record(Path(sys.argv[1]).absolute(), sys.argv[2])
