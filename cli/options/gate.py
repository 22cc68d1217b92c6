"""The gate's options and output, which `findings` and `exec` share."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ...debugger.baseline import Baseline
from ...debugger.gate import Gate, GateResult, parse_types
from ...pipeline.errors import CapybaraError
from ...pipeline.private import write_whole
from ...store.findings import FindingRow
from ...store.reader import Reader
from ...viewer.text import safe
from ...viewer.units import plural
from .. import render

if TYPE_CHECKING:
    from ...pipeline.plan import Plan

FailOnOption = Annotated[
    list[str] | None,
    typer.Option(metavar="TYPES", help="Exit 1 on a finding of these types, with commas between them, or `any`."),
]
BaselineOption = Annotated[Path | None, typer.Option(metavar="FILE", help="Leave out the problems that it accepts.")]
WriteBaselineOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Accept the problems that are found, by writing them there.")
]

STDOUT = Path("-")


def gate_of(fail_on: Sequence[str] | None, baseline: Path | None, write_baseline: Path | None) -> Gate:
    if write_baseline and (fail_on or baseline):
        raise CapybaraError(
            "--write-baseline accepts all that is found, so it goes with neither --fail-on nor --baseline"
        )
    return Gate(parse_types(fail_on or ()), Baseline.read(baseline) if baseline else None)


def raised_by(plan: "Plan") -> set[str]:
    """The types of finding that its detectors and rules can raise."""
    from ...analysis.panel import Panel
    from ..pipelines.reanalysis import judging_pipelines

    return {name for _, settings in judging_pipelines(plan.pipelines) for name in Panel(settings.detectors).types}


def write_sarif(
    store: Reader, findings: Sequence[FindingRow], path: Path, command: Sequence[str] = (), complete: bool = True
) -> None:
    from ...store.sarif import MAX_RESULTS, Repository, sarif_log

    _save(path, sarif_log(store, findings, Repository(command), complete))
    if len(findings) > MAX_RESULTS:
        render.remark(f"The SARIF holds {MAX_RESULTS:,} of {len(findings):,} findings, as GitHub shows no more.")


def accept(findings: Sequence[FindingRow], path: Path) -> None:
    baseline = Baseline.of(findings)
    _save(path, baseline.to_bytes())
    render.remark(f"Accepted {plural(len(baseline.findings or ()), 'problem')} in {path}.")


def announce(gate: Gate, result: GateResult, complete: bool = True) -> None:
    """Runs that are not `complete` may fail the gate, but never pass it."""
    if result.accepted:
        render.remark(f"The baseline accepts {plural(len(result.accepted), 'finding')}.")
    if result.unplaced:
        render.remark(
            f"The baseline names {plural(result.unplaced, 'finding')} by a run and span that this store has none on. "
            "--write-baseline makes one that holds for fresh runs."
        )
    runs = plural(result.runs, "run")
    if result.failing:
        counts = Counter(safe(finding.type) for finding in result.failing).most_common()
        render.remark(f"The gate failed: {', '.join(f'{count:,} {name}' for name, count in counts)} in {runs}.")
    elif gate.fail_on and result.runs and complete:
        render.remark(f"The gate passed on {runs}.")


def _save(path: Path, content: bytes) -> None:
    if path == STDOUT:
        render.print_json([content.decode().rstrip()])
        return
    try:
        if (path := path.expanduser()).exists() and not path.is_file():
            path.write_bytes(content)  # A pipe or device must not be replaced.
        else:
            write_whole(path.resolve(), content)
    except OSError as error:
        raise CapybaraError(f"cannot write {path}: {error.strerror}") from None
