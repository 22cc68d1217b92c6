"""What has been said of a run, and what must be said when it is judged again."""

from collections.abc import Container, Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from capybara_collector.pipeline.model import Finding


class EmittedFindings(Struct, array_like=True):
    findings: list[Finding] = []  # the latest revision of each, withdrawn ones too
    delivered: bool = True  # whether the exporters are known to hold them
    stores: bytes = b""  # the mark of the stores that they were delivered to

    def for_stores(self, mark: bytes) -> "EmittedFindings":
        """Another store holds none of them."""
        return self if mark == self.stores else replace(self, delivered=False)

    def adopting(self, stored: Iterable[Finding], types: Container[str]) -> "EmittedFindings":
        """With what other workers have said since, of these types. Their queues may have died with them."""
        said = {finding.id: finding for finding in self.findings}
        newer = {
            finding.id: finding
            for finding in stored
            if finding.revision % 2 and finding.type in types
            if finding.id not in said or said[finding.id].revision < finding.revision
        }
        return EmittedFindings(list((said | newer).values()), delivered=False) if newer else self


def revise(
    last: EmittedFindings, found: Sequence[Finding], ended: bool, clock: int, by_worker: bool = False
) -> tuple[list[Finding], list[Finding]]:
    """Every finding's latest revision, and those of them to send.

    Revisions follow the `clock`, so that they also rise across processes that share no state. A worker's are odd
    and all others even, so that a worker can tell those that it must answer for from those made upstream.
    """
    said = {finding.id: finding for finding in last.findings}
    now = {finding.id: finding for finding in found}
    if ended:
        now = {key: replace(finding, withdrawn=True) for key, finding in said.items()} | now
    news = []
    for key, finding in now.items():
        before = said.get(key)
        if before is None or replace(finding, revision=before.revision) != before:
            revision = max(clock, before.revision + 1 if before else 0)
            said[key] = replace(finding, revision=revision + (revision + by_worker) % 2)
            news.append(said[key])
    latest = list(said.values())
    return latest, news if last.delivered else latest
