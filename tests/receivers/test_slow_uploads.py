"""Slow gRPC uploads overlap only while there is memory for them."""

import asyncio

import grpc
import pytest

from capybara_collector.receivers.otlp import grpc as listener
from tests.support.configured_pipeline import ANY_PORT, config, in_loop, running
from tests.support.otlp import span, traces
from tests.support.slow_link import slow_channel

EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"


def upload(port):
    with slow_channel(port, 2**20) as channel:
        try:
            channel.unary_unary(EXPORT)(traces(span("s", {"a": "x" * 2**20})).SerializeToString(), 30)
        except grpc.RpcError as error:
            return error.code().name
    return "OK"


@pytest.mark.slow
@pytest.mark.parametrize(("memory", "outcomes"), [(2**50, ["OK"] * 3), (0, ["OK", "UNAVAILABLE", "UNAVAILABLE"])])
@in_loop
async def test_without_memory_the_oldest_goes_on_and_the_others_retry(tmp_path, monkeypatch, memory, outcomes):
    monkeypatch.setattr(listener, "_READ_LOCK_SECONDS", 0.02)
    monkeypatch.setattr(listener, "_MEMORY_FOR_SLOW_UPLOADS", memory)
    async with running(tmp_path, config(protocols={"grpc": ANY_PORT})) as pipeline:
        port = int(pipeline.addresses["grpc"].rpartition(":")[2])
        assert sorted(await asyncio.gather(*(asyncio.to_thread(upload, port) for _ in outcomes))) == outcomes
