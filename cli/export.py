"""`capybara export`."""

from pathlib import Path
from typing import Annotated

import typer

from ..pipeline.errors import CapybaraError
from ..store.reader import read_store
from ..viewer.web import page
from .options import store_path
from .render import AllOption


def export(
    ctx: typer.Context,
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run's id, the start of it, or `latest`.")],
    html: Annotated[bool, typer.Option("--html", help="As one web page that makes no request.")] = False,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="PATH", help="A directory, or a file whose name ends in .html.")
    ] = Path(),
    everything: AllOption = False,
) -> None:
    """Write a run to a file."""
    if not html:
        raise CapybaraError("say what to export the run as: --html")
    with read_store(store_path(ctx)) as store:
        row = store.resolve(run, everything)
        content = page.run_page(store, row)
    path = output.expanduser()
    if path.is_dir() or path.suffix.lower() not in (".html", ".htm"):
        if path.exists() and not path.is_dir():
            raise CapybaraError(f"{path} is neither a directory nor an .html file")
        path /= page.file_name(row.trace)
    try:
        page.write_whole(path, content)
    except OSError as error:
        raise CapybaraError(f"cannot write {path}: {error.strerror}") from None
    print(path)
