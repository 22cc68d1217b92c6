"""The output of a CI gate: its verdict, a SARIF report and a baseline file."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from capybara_collector.cli.render import print_json_pieces, remark
from capybara_collector.debugger.baseline import Baseline
from capybara_collector.debugger.gate import Gate, GateResult
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.storage.private_files import write_whole
from capybara_collector.report.safe_text import safe
from capybara_collector.report.units import plural
from capybara_collector.store.queries.findings import FindingRow
from capybara_collector.store.reader import Reader

STDOUT = Path("-")


def write_sarif(
    store: Reader, findings: Sequence[FindingRow], path: Path, command: Sequence[str] = (), complete: bool = True
) -> None:
    from capybara_collector.report.sarif import MAX_RESULTS, Repository, sarif_log

    save_report(path, sarif_log(store, findings, Repository(command), complete))
    if len(findings) > MAX_RESULTS:
        remark(f"The SARIF holds {MAX_RESULTS:,} of {len(findings):,} findings, as GitHub shows no more.")


def write_baseline_of(findings: Sequence[FindingRow], path: Path) -> None:
    baseline = Baseline.of(findings)
    save_report(path, baseline.to_bytes())
    remark(f"Accepted {plural(len(baseline.findings or ()), 'problem')} in {path}.")


def announce_verdict(gate: Gate, result: GateResult, complete: bool = True) -> None:
    """Print whether the gate passed. If the runs are not `complete`, it can fail but never pass."""
    if result.accepted:
        remark(f"The baseline accepts {plural(len(result.accepted), 'finding')}.")
    if result.unplaced:
        remark(
            f"The baseline names {plural(result.unplaced, 'finding')} by a run and span that have no finding here. "
            "--write-baseline makes one that holds for fresh runs."
        )
    runs = plural(result.runs, "run")
    for spot in result.unjudged:
        remark(f"Could not judge {plural(len(spot.runs), 'run')}, such as {safe(spot.runs[0])}: {spot.summary}.")
        remark(f"  {spot.advice}")
    if result.failing:
        counts = Counter(safe(finding.type) for finding in result.failing).most_common()
        remark(f"The gate failed: {', '.join(f'{count:,} {name}' for name, count in counts)} in {runs}.")
    elif not gate.accepts(result.unjudged):
        remark("The gate failed, because it could not judge every run.")
    elif gate.fail_on and result.runs and complete:
        remark(f"The gate passed on {runs}.")


def save_report(path: Path, content: bytes) -> None:
    if path == STDOUT:
        print_json_pieces([content.decode().rstrip()])
        return
    try:
        if (path := path.expanduser()).exists() and not path.is_file():
            path.write_bytes(content)  # A pipe or device must not be replaced.
        else:
            write_whole(path.resolve(), content)
    except OSError as error:
        raise CapybaraError(f"cannot write {path}: {error.strerror}") from None
