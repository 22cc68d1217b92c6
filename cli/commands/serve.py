"""`capybara serve`."""

import asyncio
from typing import Annotated

import typer

from ...pipeline import runtime
from ...pipeline.errors import CapybaraError
from ...pipeline.network.listening import host_and_port, is_loopback
from ...pipeline.storage.location import Location
from ...store.reader import read_store
from ...viewer.web.server import WebServer
from .. import render
from ..options import store_location
from ..signals import stop_signals


def serve(
    ctx: typer.Context,
    addr: Annotated[str, typer.Option(metavar="HOST:PORT", help="Where to listen.")] = "127.0.0.1:7654",
) -> None:
    """Show the store in a browser, read-only."""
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
