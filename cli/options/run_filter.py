"""The options that choose runs."""

from enum import StrEnum
from typing import Annotated

import typer

from .times import parse_when


class RunStatus(StrEnum):
    OK = "ok"
    ERROR = "error"
    OPEN = "open"


Finding = Annotated[str | None, typer.Option(metavar="TYPE", help="With a finding of this type, or `any`.")]
Model = Annotated[str | None, typer.Option(metavar="TEXT", help="With this in a model name.")]
Status = Annotated[
    RunStatus | None, typer.Option(case_sensitive=False, help="As the root span says; open until it comes.")
]
Source = Annotated[str | None, typer.Option(metavar="NAME", help="From this receiver, such as otlp.")]
MinCost = Annotated[float | None, typer.Option(metavar="USD", help="That cost at least this much.")]
Service = Annotated[str | None, typer.Option(metavar="NAME", help="Of this service.")]
ServiceVersion = Annotated[str | None, typer.Option(metavar="VERSION", help="Of this version of their service.")]
Session = Annotated[str | None, typer.Option(metavar="ID", help="Of this session.")]
User = Annotated[str | None, typer.Option(metavar="ID", help="Of this user.")]
Since = Annotated[
    int | None, typer.Option(parser=parse_when, metavar="WHEN", help="Active since then: 30m, 7d or 2026-03-01.")
]
Until = Annotated[int | None, typer.Option(parser=parse_when, metavar="WHEN", help="That started before then.")]
