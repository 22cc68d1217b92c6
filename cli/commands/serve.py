"""`capybara serve`: serves the read-only web interface."""

import asyncio
from typing import Annotated

import typer

from capybara_collector.cli import render
from capybara_collector.cli.options import store_location
from capybara_collector.cli.signals import stop_signals
from capybara_collector.pipeline import runtime
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.network.listening import host_and_port, is_loopback
from capybara_collector.pipeline.storage.location import Location
from capybara_collector.store.reader import read_store
from capybara_collector.viewer.web.server import WebServer


def serve(
    ctx: typer.Context,
    addr: Annotated[str, typer.Option(metavar="HOST:PORT", help="The address to listen on.")] = "127.0.0.1:7654",
) -> None:
    """Serve a read-only web interface to the store."""
    try:
        host, _ = host_and_port(addr)
    except ValueError:
        raise CapybaraError(f"-addr takes a host and port, such as 127.0.0.1:7654, not {addr!r}") from None
    with read_store(location := store_location(ctx)):
        pass  # so that a missing store is an error here, and not in the browser
    if not is_loopback(host):
        render.remark("There is no login: anyone who can reach this address can read every run.")
    runtime.tune()
    asyncio.run(_serve(location, addr))


async def _serve(store: Location, endpoint: str) -> None:
    ended = asyncio.Event()
    for each in stop_signals():
        asyncio.get_running_loop().add_signal_handler(each, ended.set)
    server = WebServer(store)
    try:
        print(f"Serving {store} at http://{await server.start(endpoint)}/", flush=True)
        await ended.wait()
    finally:
        await server.stop()
