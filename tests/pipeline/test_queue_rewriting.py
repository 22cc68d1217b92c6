"""What waits in a queue can be edited, and is redacted as the pipeline now redacts before any of it is sent."""

import asyncio
import random
from contextlib import suppress

import pytest
import zstandard

from capybara_collector.pipeline.batch import Batch, DataType
from capybara_collector.pipeline.sending.dead_letter import dead_letter_folders, requeue
from capybara_collector.pipeline.sending.queue import DurableQueue
from tests.exporters.test_webhook import receiving
from tests.support.configured_pipeline import QUICK_RETRY, config, in_loop, running
from tests.support.harness import pass_through
from tests.support.otlp import event, llm, logs, says, span, spans_of, traces
from tests.support.stores import finding
from tests.support.upstream import Answer, Upstream, until

ZSTD = b"\x28\xb5\x2f\xfd"
PROMPT = "the marmalade is in the third drawer"
DROP = {"redact": {"content": "drop"}}


def readable(folder):
    """Every byte in the folder, and every compressed frame there decompressed, whether or not it is in use."""
    found = []
    for data in (path.read_bytes() for path in folder.rglob("*") if path.is_file()):
        found.append(data)
        for frame in data.split(ZSTD)[1:]:
            with suppress(zstandard.ZstdError):
                found.append(zstandard.decompress(ZSTD + frame))
    return b"".join(found)


def to(up, **more):
    return {"otlp_http": {"endpoint": f"http://127.0.0.1:{up.port}"} | QUICK_RETRY | more}


def asking(name, text=PROMPT):
    return traces(llm(name, [says("user", text)], "Noted.", trace=name))


def sent(up):
    return b"".join(call.wire for call in up.taken)


async def leave_a_backlog(server, up, state):
    """One batch is delivered, one requeued, one a dead letter and two queued. They are held until `up` takes them."""
    await server.post(asking("delivered"))
    await until(lambda: up.taken)
    up.answer = lambda _: Answer(400)
    await server.post(asking("returned"))
    await until(lambda: [*state.glob("*/*.aside/*")])
    up.answer = lambda call: Answer(400 if b"aside" in call.wire else 503)
    requeue(*dead_letter_folders(state))
    await server.post(asking("aside"))
    await until(lambda: [*state.glob("*/*.aside/*")])
    await server.post(asking("queued"))
    await server.post(logs(event("note", PROMPT, span="queued")))
    await until(lambda: any(b"queued" in call.wire for call in up.calls))
    up.calls.clear()


@pytest.mark.slow
@pytest.mark.parametrize("stricter", [DROP, {"redact": {"patterns": ["marm\\w+"]}}])
@pytest.mark.parametrize("before", [{}, {"redact": None}])
@in_loop
async def test_a_stricter_restart_sends_and_keeps_nothing_of_the_earlier_content(tmp_path, before, stricter):
    state = tmp_path / "capybara.db.state"
    async with Upstream("http") as up:
        async with running(tmp_path, config(to(up), before)) as server:
            await leave_a_backlog(server, up, state)
        assert b"marmalade" in readable(state)
        up.calls.clear()
        async with running(tmp_path, config(to(up), stricter)):
            await until(lambda: b"marmalade" not in readable(state))
            up.answer = lambda _: Answer()
            requeue(*dead_letter_folders(state))
            await until(lambda: len(up.names) == 3 and DataType.LOGS in [call.data_type for call in up.taken])
        assert sorted(up.names) == ["aside", "queued", "returned"]
        assert not [call for call in up.calls if b"marmalade" in call.wire]


@in_loop
async def test_a_data_type_that_has_lost_its_pipeline_passes_the_redaction_of_the_others(tmp_path):
    async with Upstream("http", lambda _: Answer(503)) as up:
        async with running(tmp_path, config(to(up))) as server:
            await server.post(logs(event("note", PROMPT, span="queued")))
        up.answer = lambda _: Answer()
        async with running(tmp_path, config(to(up), DROP, signals=["traces"])):
            await until(lambda: up.taken)
        assert b"marmalade" not in sent(up)


def test_a_finding_that_waits_for_a_webhook_loses_its_quote(tmp_path):
    quoting = Batch.of_findings([finding(summary=PROMPT)]).request
    with receiving() as hook:
        exporters, hook.status = {"webhook": {"endpoint": hook.url} | QUICK_RETRY}, 503
        pass_through(tmp_path, [quoting], {"redact": None}, exporters)
        assert b"marmalade" in readable(tmp_path)
        hook.status = 200
        pass_through(tmp_path, [], DROP, exporters)
    assert len(hook.messages) == 1
    assert b"marmalade" not in str(hook.messages).encode() + readable(tmp_path)


@in_loop
async def test_an_exporter_shared_by_two_redactions_applies_both_only_after_a_change(tmp_path):
    def shared(**open_redaction):
        data = config(to(up), {"redact": open_redaction, "redact/strict": DROP["redact"]}, signals=[])
        data["service"]["pipelines"] = {
            f"traces/{number}": {"receivers": ["otlp"], "processors": [name], "exporters": ["otlp_http"]}
            for number, name in enumerate(data["processors"])
        }
        return data

    async with Upstream("http") as up:
        for later, is_kept in (shared(), True), (shared(emails=True), False):
            up.answer = lambda _: Answer(503)
            async with running(tmp_path, shared()) as server:
                await server.post(asking("queued"))
            up.answer, up.calls = lambda _: Answer(), []
            async with running(tmp_path, later):
                await until(lambda: len(up.names) == 2)
            assert (b"marmalade" in sent(up)) == is_kept


async def without_content(data_type, wire):
    """Deletes logs, and leaves of each span its name."""
    if data_type is DataType.TRACES:
        return traces(*(span(each.name) for each in spans_of(type(traces()).FromString(wire)))).SerializeToString()
    return None


@pytest.mark.parametrize("is_running", [True, False])
@in_loop
async def test_an_edit_reaches_what_is_queued_dead_lettered_requeued_or_being_retried(tmp_path, is_running):
    state = tmp_path / "capybara.db.state"
    async with Upstream("http") as up:
        async with running(tmp_path, config(to(up))) as server:
            await leave_a_backlog(server, up, state)
            exporter, seen = server.engine.exporters["otlp_http"], []
            await exporter.queue.scan(lambda _, wire: asyncio.to_thread(seen.append, wire))
            assert len(seen) == 4
            if is_running:
                await exporter.rewrite(without_content)
                assert b"marmalade" not in readable(state)
                await asyncio.sleep(0.1)  # for requests that were on their way
                up.calls.clear()
                await until(lambda: len(up.calls) > 5)
                assert not [call for call in up.calls if b"marmalade" in call.wire]
        if not is_running:
            queue = DurableQueue(state / "exporter.otlp_http", DataType, 0)
            await queue.rewrite(without_content)
            await queue.compact()
            await queue.close()
        assert b"marmalade" not in readable(state)
        up.answer = lambda _: Answer()
        requeue(*dead_letter_folders(state))
        async with running(tmp_path, config(to(up))):
            pass
        assert sorted(up.names) == ["aside", "queued", "returned"]
        assert {call.data_type for call in up.taken} == {DataType.TRACES}


@in_loop
async def test_a_long_queue_is_rewritten_in_order_with_its_totals_while_resend_moves_files(tmp_path):
    async def halved(data_type, wire):
        for folder in dead_letter_folders(tmp_path):
            requeue(folder)
        return await without_content(data_type, wire)

    (folder := tmp_path / "exporter.x").mkdir()
    queue, noise = DurableQueue(folder, DataType, 2**30), random.Random(0).randbytes(2**18).hex()
    for number in range(20):
        await queue.put("traces", asking(str(number), noise).SerializeToString(), 1, lambda _: True)
    await queue.rewrite(halved)
    for name in "ab":
        await queue.put_dead_letter("traces", asking(name, noise).SerializeToString(), 1)
    await queue.rewrite(halved)
    payloads = [entry.payload for _ in range(2) for entry in await queue.take("traces", 2**30)]
    assert payloads == [traces(span(str(name))).SerializeToString() for name in ["a", "b", *range(20)]]
    assert (await queue.usage("traces"))[:3] == (20, 20, sum(map(len, payloads[2:])))
    await queue.close()
