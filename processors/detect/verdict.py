"""What has been said of a run, and what must be said when it is judged again."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from ...pipeline.model import Finding


class Verdict(Struct, array_like=True):
    findings: list[Finding] = []  # the latest revision of each, withdrawn ones too
    delivered: bool = True  # whether the exporters are known to hold them
    stores: bytes = b""  # the mark of the stores that they were delivered to

    def for_stores(self, mark: bytes) -> "Verdict":
        """Another store holds none of them."""
        return self if mark == self.stores else replace(self, delivered=False)


def revise(last: Verdict, found: Sequence[Finding], ended: bool, clock: int) -> tuple[list[Finding], list[Finding]]:
    """Every finding's latest revision, and those of them to send.

    Revisions follow the `clock`, so that they also rise across processes that share no state.
    """
    said = {finding.id: finding for finding in last.findings}
    now = {finding.id: finding for finding in found}
    if ended:
        now = {key: replace(finding, withdrawn=True) for key, finding in said.items()} | now
    news = []
    for key, finding in now.items():
        before = said.get(key)
        if before is None or replace(finding, revision=before.revision) != before:
            said[key] = replace(finding, revision=max(clock, before.revision + 1 if before else 0))
            news.append(said[key])
    latest = list(said.values())
    return latest, news if last.delivered else latest
