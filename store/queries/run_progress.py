"""What a store holds of some runs, for one who has to judge them."""

from collections.abc import Sequence

from capybara_collector.pipeline.model import Finding
from capybara_collector.store.database import Database

_HELD = """
    WITH wanted AS MATERIALIZED (
        SELECT id, trace, (SELECT COUNT(*) FROM spans WHERE run = runs.id AND event = 0) AS spans
        FROM runs WHERE trace IN {rows}
    )
    SELECT r.trace, r.spans, f.span, f.type, f.severity, f.summary, f.time_ns, f.service, f.version, f.tool, f.rule,
        f.evidence, f.revision, f.withdrawn
    FROM wanted r LEFT JOIN findings f ON f.run = r.id
"""


def held(db: Database, traces: Sequence[str]) -> dict[str, tuple[int, list[Finding]]]:
    """By trace, for those that it has: how many spans, and the latest revision of each finding, withdrawn or not."""
    runs: dict[str, tuple[int, list[Finding]]] = {}
    for trace, spans, *fields, evidence, revision, withdrawn in db.select(_HELD, traces):
        _, findings = runs.setdefault(trace, (spans, []))
        if revision is not None:
            findings.append(Finding(trace, *fields, tuple(evidence.split()), revision, bool(withdrawn)))  # type: ignore[call-arg]
    return runs
