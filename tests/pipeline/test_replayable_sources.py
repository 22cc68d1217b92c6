"""What `detect`, `sample` and the queue do with batches that their source can replay."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from capybara_collector.pipeline.batch import Batch, DataType
from capybara_collector.pipeline.errors import RetryableError
from capybara_collector.receivers.kafka.offsets import OffsetTracker
from tests.support.configured_pipeline import QUICK_RETRY, in_loop
from tests.support.harness import engine, pass_through
from tests.support.kafka import metric
from tests.support.otlp import event, improvising_run, llm, logs, root, says, span, span_id, spans_of, tool, traces
from tests.support.upstream import Answer, Upstream, until

DETECT = {"normalise": None, "detect": None}
CUT_SHORT = llm("cut", [says("user", "go")], "Sorry, the lookup failed. I could", finish="length", at=1)
GOES_ON = llm("rest", [], "not find the order.", at=2)


class Worker:
    """Its source's places are numbers of batches, and its clock is set by hand."""

    def __init__(self, running):
        self.engine, self.sink, self.tracker, self._place = (
            running,
            running.exporters["sink"],
            OffsetTracker(0, 3600),
            0,
        )
        self.tracker.reachable_for = 3600

    async def read(self, *spans, is_context=False):
        await self.pass_on(DataType.TRACES, traces(*spans), is_context)

    async def pass_on(self, data_type, request, is_context=False):
        batch = Batch(data_type, request, "kafka", position=self.tracker.position(self.tracker.now, is_context))
        await self.engine.receivers["source"].consumers[data_type](batch)
        self._place += 1
        self.tracker.checkpoint(self._place)

    async def wait(self, seconds):
        """Long enough for what is due to be judged."""
        self.tracker.advance(self.tracker.now + seconds)
        await asyncio.sleep(0.3)

    async def releases_all(self):
        await until(lambda: self.commit == (self._place, self._place))

    @property
    def commit(self):
        return self.tracker.checkpoint(self._place)[:2]

    @property
    def said(self):
        return [(finding.type, finding.withdrawn) for batch in self.sink.batches for finding in batch.findings]


@asynccontextmanager
async def worker(folder, processors=DETECT, store=None, **exporters):
    async with engine(folder, processors, exporters | ({"sqlite": {"path": store}} if store else {})) as running:
        yield Worker(running)


@in_loop
async def test_a_run_is_held_until_it_is_judged_and_is_context_for_a_while_after(tmp_path):
    async with worker(tmp_path) as one:
        await one.read(span("plain", trace="other"), root(trace="other"))
        await one.read(*improvising_run()[:3])
        await one.wait(5)
        assert one.commit == (0, 1)
        await one.read(root())
        await one.wait(2)
        await until(lambda: one.commit == (0, 3))
        assert one.said == [("improvised", False)]
        await one.wait(30)
        assert one.commit == (3, 3)


@pytest.mark.parametrize("goes_on", [False, True])
@in_loop
async def test_context_is_not_exported_and_is_judged_only_with_what_is_new(tmp_path, goes_on):
    async with worker(tmp_path) as one:
        await one.read(*improvising_run()[:3], is_context=True)
        await one.read(root(), is_context=not goes_on)
        await one.wait(60)
        await one.releases_all()
    assert [view.step.name for view in one.sink.views] == ["root"] * goes_on
    assert one.said == [("improvised", False)] * goes_on


@pytest.mark.slow
@pytest.mark.parametrize("what", ["revoked", "stopped", "unreachable", "just back"])
@in_loop
async def test_a_part_of_a_run_is_not_judged(tmp_path, what):
    quick = {"normalise": None, "detect": {"idle": "50ms" if what == "unreachable" else "30s"}}
    async with worker(tmp_path, quick) as one:
        await one.read(CUT_SHORT)
        one.tracker.ended, one.tracker.reachable_for = what == "revoked", 1 if what == "just back" else 3600
        await one.wait(600 if what in ("revoked", "just back") else 0)
    async with worker(tmp_path, quick) as restarted:
        pass
    assert (one.said, restarted.said, one.commit) == ([], [], (0, 0))


@in_loop
async def test_a_run_with_no_root_is_judged_once_the_source_has_been_quiet(tmp_path):
    async with worker(tmp_path) as one:
        await one.read(CUT_SHORT)
        await one.wait(31)
        await one.releases_all()
    assert one.said == [("truncated", False)]


@in_loop
async def test_too_many_open_runs_do_not_stop_the_clock_for_good(tmp_path):
    async with worker(tmp_path, {"normalise": None, "detect": {"max_open_runs": 1, "idle": "2s"}}) as one:
        await one.read(CUT_SHORT)
        for _ in range(3):
            with pytest.raises(RetryableError, match="max_open_runs"):
                await one.read(root(trace="next"))
        await one.releases_all()
        await one.read(root(trace="next"))


@in_loop
async def test_the_next_owner_withdraws_what_no_longer_holds_and_repeats_what_does(tmp_path):
    store, failing = tmp_path / "shared.db", tool("lookup", {}, "Error: no such order", at=0)
    async with worker(tmp_path / "dead", store=store) as dead:
        await dead.read(failing, CUT_SHORT, root())
        await dead.wait(2)
        await until(lambda: dead.said)
    async with worker(tmp_path / "next", store=store) as heir:
        await heir.read(failing, CUT_SHORT, root(), GOES_ON)
        await heir.wait(60)
        await heir.releases_all()
    assert {("tool_error", False), ("truncated", False)} <= set(dead.said)
    assert {("tool_error", False), ("truncated", True)} <= set(heir.said)


@pytest.mark.slow
@pytest.mark.parametrize("database", ["sqlite", "postgres"])
@in_loop
async def test_a_run_that_paused_is_judged_whole_from_the_store_by_its_new_owner(tmp_path, request, database):
    store = {"path": tmp_path / "shared.db"} if database == "sqlite" else {"dsn": request.getfixturevalue("dsn")}
    *head, answer, top = improvising_run()
    async with worker(tmp_path / "old", **{database: store}) as old:
        await old.read(*head, llm("draft", [], "ACME", finish="length", at=2.5))
        await old.wait(60)
        await old.releases_all()
    async with worker(tmp_path / "new", **{database: store}) as new:
        await new.read(answer, top)
        await new.wait(60)
        await new.releases_all()
    assert "truncated" in {finding.type for finding in old.sink.findings}
    assert ("truncated", True) in new.said
    assert span_id("answer").hex() in {finding.span for finding in new.sink.findings if finding.type == "improvised"}


@in_loop
async def test_what_the_new_owner_itself_has_masked_does_not_keep_a_run_partial(tmp_path):
    store, masking = tmp_path / "shared.db", DETECT | {"redact": None}
    *head, answer, top = improvising_run()
    async with worker(tmp_path / "old", masking, store) as old:
        await old.read(*head)
    async with worker(tmp_path / "new", masking, store) as new:
        await new.read(tool("env", {}, "ghp_" + "a1B2" * 9), answer, top)
        await new.wait(60)
        await new.releases_all()
    assert set(new.said) == {("improvised", False), ("secret_leak", False)}


@pytest.mark.parametrize("content", ["keep", "drop"])
@in_loop
async def test_a_call_whose_first_log_events_went_to_the_last_owner_is_not_judged_without_them(tmp_path, content):
    store, steps = tmp_path / "shared.db", DETECT | {"redact": {"content": content}}
    question = {"content": "How does my order of 4,250 units ship?"}
    choice = {"index": 0, "finish_reason": "stop", "message": {"content": "Your order of 4,250 units ships by sea."}}
    found = {"openinference.span.kind": "RETRIEVER", "retrieval.documents.0.document.content": "Orders ship by sea."}
    async with worker(tmp_path / "old", steps, store) as old:
        await old.pass_on(DataType.LOGS, logs(event("gen_ai.user.message", question, span="chat")))
    async with worker(tmp_path / "new", steps, store) as new:
        await new.pass_on(DataType.LOGS, logs(event("gen_ai.choice", choice, span="chat", at=50)))
        await new.read(span("find", found), span("chat", {"gen_ai.operation.name": "chat"}, at=1), root())
        await new.wait(60)
        await new.releases_all()
    assert (new.said, metric(new.engine, "capybara_partial_runs")) == ([], content == "drop")


@in_loop
async def test_a_run_that_cannot_be_had_whole_neither_gains_nor_loses_findings(tmp_path):
    store, dropping = tmp_path / "shared.db", DETECT | {"redact": {"content": "drop"}}
    async with worker(tmp_path / "old", dropping, store) as old:
        await old.read(*improvising_run(), llm("last", [], "Done.", at=9))
        await old.wait(60)
        await old.releases_all()
    async with worker(tmp_path / "new", dropping, store) as new:
        await new.read(CUT_SHORT)
        await new.wait(60)
        await new.releases_all()
    assert (old.said, new.said) == ([("improvised", False)], [])
    assert metric(new.engine, "capybara_partial_runs") == 1


@pytest.mark.parametrize("content", ["keep", "drop"])
@in_loop
async def test_an_edge_finds_what_it_hides_from_the_workers(tmp_path, content):
    run = traces(tool("env", {}, "ghp_" + "a1B2" * 9), *improvising_run())
    steps = {"normalise": None, "redact": {"content": content}, "detect": {"before_workers": True}}
    edge = await asyncio.to_thread(pass_through, tmp_path / "edge", [run], steps)
    assert {finding.type for finding in edge.findings} == {"secret_leak", *["improvised"] * (content == "drop")}
    spans, findings = edge.batches
    async with worker(tmp_path, store=tmp_path / "shared.db") as one:
        await one.engine.receivers["source"].send(findings.request)
        await one.read(*spans_of(spans.request))
        await one.wait(60)
        await one.releases_all()
    assert sorted(finding.type for finding in one.sink.findings) == ["improvised", "secret_leak"]


@in_loop
async def test_a_finding_made_upstream_is_not_withdrawn(tmp_path):
    leaking = traces(tool("env", {}, "ghp_" + "a1B2" * 9), CUT_SHORT, root())
    steps = {"normalise": None, "redact": None, "detect": {"before_workers": True}}
    masked, finding = (await asyncio.to_thread(pass_through, tmp_path / "edge", [leaking], steps)).batches
    async with worker(tmp_path, store=tmp_path / "shared.db") as one:
        await one.read(*spans_of(masked.request))
        await one.engine.receivers["source"].send(finding.request)
        await one.wait(60)
        await one.releases_all()
    assert one.said == [("secret_leak", False), ("truncated", False)]


@pytest.mark.slow
@pytest.mark.parametrize("kept", [False, True])
@in_loop
async def test_sample_and_the_queue_hold_a_run_until_it_is_dropped_or_sent(tmp_path, kept):
    sampling = {"normalise": None, "sample": {"sampling_percentage": 0, "decision_wait": "500ms"}}
    async with Upstream("http") as upstream:
        upstream.answer = lambda call: Answer(503)
        async with worker(
            tmp_path, sampling, otlp_http={"endpoint": f"http://127.0.0.1:{upstream.port}"} | QUICK_RETRY
        ) as one:
            await one.read(span("early"))
            assert one.commit == (0, 0)
            await one.read(root(error="failed" if kept else None))
            if kept:
                await until(lambda: len(one.sink.views) == 2)
                await asyncio.sleep(1.2)
                assert one.commit == (0, 0)
                upstream.answer = lambda call: Answer()
            await one.releases_all()
    assert len(one.sink.views) == 2 * kept
