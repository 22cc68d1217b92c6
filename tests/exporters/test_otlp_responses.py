"""A status of 200 is delivery only if the answer is the receiver's own, and not a login page's."""

import asyncio
import gzip

import pytest

from capybara_collector.exporters.webhook.posting import Poster
from capybara_collector.exporters.webhook.settings import WebhookSettings
from capybara_collector.pipeline.codec import PROTOBUF
from capybara_collector.pipeline.sending.exporter import MisdirectedError
from tests.support.configured_pipeline import QUICK_RETRY, in_loop
from tests.support.harness import engine
from tests.support.otlp import root, traces
from tests.support.upstream import Answer, Upstream, until

PAGE = "<!-- sso -->\n<!DOCTYPE html><html><body>Welcome</body></html>"


def answer(body, content_type="text/html", **headers):
    return Answer(200, body if isinstance(body, bytes) else body.encode(), {"Content-Type": content_type} | headers)


REFUSALS = [
    answer(PAGE),
    answer(PAGE, PROTOBUF),
    answer(PAGE, "application/json"),
    answer(PAGE.encode("utf-8-sig"), "text/plain"),
    answer(PAGE.encode("utf-16"), "text/plain"),
    answer(gzip.compress(PAGE.encode()), **{"Content-Encoding": "gzip"}),
    answer('<?xml version="1.0"?><html xmlns="http://www.w3.org/1999/xhtml"/>', "application/xml"),
    answer('<script>location="/a"</script>'),
    answer("", Refresh="0; url=/a"),
    answer("Please sign in", "text/plain"),
    answer('{"error": "who are you"}', "application/json"),
    answer('{"loginUrl": "/a"}', "application/json"),
    answer('{"ok": false}', "application/json"),
    Answer(303, headers={"Location": "/a"}),
]
DELIVERIES = [
    Answer(),
    Answer(204),
    answer(b"\n\0", PROTOBUF),
    answer("{}", PROTOBUF),
    answer('{"partialSuccess": {"errorMessage": "sign in to see <p> tags"}}', "application/json"),
    answer('{"id": "7", "name": "ingestion-job", "errors": []}', "application/json"),
    answer("OK"),
    answer("Accepted\n", "text/plain"),
    answer("null", "application/json"),
]


def forwarding(folder, upstream):
    return engine(folder, exporters={"otlp_http": {"endpoint": f"http://127.0.0.1:{upstream.port}"} | QUICK_RETRY})


@in_loop
async def test_a_batch_stays_queued_until_a_backend_answers(tmp_path):
    answers = [*REFUSALS, answer("Welcome to the guest network", "text/plain"), answer("hi", PROTOBUF), Answer()]
    remaining = iter(answers)
    async with Upstream("http", lambda _: next(remaining)) as upstream, forwarding(tmp_path, upstream) as running:
        await running.receivers["source"].send(traces(root()))
        await until(lambda: len(upstream.calls) == len(answers))
    assert len({call.wire for call in upstream.calls}) == 1


@pytest.mark.parametrize("given", DELIVERIES)
@in_loop
async def test_a_backends_ordinary_answer_is_delivery(tmp_path, given, caplog):
    async with Upstream("http", lambda _: given) as upstream, forwarding(tmp_path, upstream) as running:
        await running.receivers["source"].send(traces(root()))
    assert len(upstream.calls) == 1
    assert "check the endpoint" not in caplog.text


async def post_to_webhook(given):
    async with Upstream("http", lambda _: given) as upstream:
        poster = Poster(WebhookSettings(endpoint=f"http://127.0.0.1:{upstream.port}/hook"))
        try:
            await poster.post({})
        finally:
            await poster.close()
        return len(upstream.calls)


@pytest.mark.parametrize("given", REFUSALS)
def test_a_webhooks_message_is_kept_too(given):
    with pytest.raises(MisdirectedError):
        asyncio.run(post_to_webhook(given))


@pytest.mark.parametrize(
    "given", [*DELIVERIES, answer("1"), answer("Thanks, got it"), answer("<Response/>", "text/xml")]
)
def test_a_webhook_may_answer_in_its_own_words(given):
    assert asyncio.run(post_to_webhook(given)) == 1
