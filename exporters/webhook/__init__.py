"""The `webhook` exporter."""

import asyncio
import time
from collections.abc import Iterable

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from capybara_collector.exporters.webhook.journal import Journal
from capybara_collector.exporters.webhook.messages import Alert, message
from capybara_collector.exporters.webhook.posting import Poster
from capybara_collector.exporters.webhook.settings import WebhookSettings
from capybara_collector.pipeline.batch import Batch, DataType
from capybara_collector.pipeline.errors import CapybaraError, PermanentError
from capybara_collector.pipeline.model import Finding
from capybara_collector.pipeline.sending.exporter import MisdirectedError, QueuedExporter
from capybara_collector.store.queries.findings import SEVERITIES
from capybara_collector.store.queries.problems import Occurrence
from capybara_collector.store.reader import read_store


class _StormError(MisdirectedError):
    """Our own limit is no fault of the findings either, so they stay queued whatever `retry_on_failure` says."""


class WebhookExporter(QueuedExporter[WebhookSettings]):
    """Posts one message for each new problem, as JSON or to Slack."""

    settings_type = WebhookSettings
    data_types = frozenset({DataType.TRACES})

    _journal: Journal | None = None
    _poster: Poster | None = None

    async def start(self) -> None:
        self._journal = Journal(self.context.state.folder(f"{self.context.state_name}.journal"))
        self._poster = Poster(self.settings)
        self._turn = asyncio.Lock()
        self._allowance, self._allowance_at = float(self.settings.burst), time.monotonic()
        meter = self.context.meter
        self._sent = meter.counter("capybara_webhook_messages", "Messages that were delivered.")
        self._unsent = meter.counter("capybara_webhook_unsent_findings", "Findings that made no message.", "reason")
        await super().start()

    async def stop(self) -> None:
        if self._poster:
            await self._poster.close()
        if self._journal:
            await self._journal.close()
        await super().stop()

    async def export(self, batch: Batch) -> None:
        """Every occurrence is queued until one is told of: the first may yet be withdrawn."""
        assert self._journal
        if not (findings := batch.findings):
            return
        if withdrawn := {finding.id: finding.revision for finding in findings if finding.withdrawn}:
            await self._journal.note("withdrawn", withdrawn)
        if news := self._news(findings):
            await super().export(batch.with_findings(news))

    async def send(self, data_type: DataType, wire: bytes) -> None:
        """What was told of in an earlier try is not told of again."""
        findings = Batch(data_type, ExportTraceServiceRequest.FromString(wire), "findings").findings
        async with self._turn:
            problems: dict[str, Finding] = {}
            for finding in sorted(self._news(findings), key=lambda f: (-SEVERITIES.index(f.severity), f.time)):
                problems.setdefault(finding.fingerprint, finding)
            if not problems:
                return
            alerts = await asyncio.to_thread(self._alerts, problems.values())
            await self._tell(alerts)
            self._unsent.add(len(problems) - len(alerts), "muted")

    def _news(self, findings: list[Finding]) -> list[Finding]:
        news = []
        for finding in findings:
            if reason := self._why_silent(finding):
                self._unsent.add(1, reason)
            else:
                news.append(finding)
        return news

    def _why_silent(self, finding: Finding) -> str | None:
        assert self._journal
        withdrawn, told = self._journal.get("withdrawn", finding.id), self._journal.get("told", finding.fingerprint)
        if finding.withdrawn or (withdrawn is not None and withdrawn >= finding.revision):
            return "withdrawn"
        if SEVERITIES.index(finding.severity) < SEVERITIES.index(self.settings.min_severity):
            return "severity"
        if told is not None and (time.time_ns() - told) / 1e9 < (self.settings.repeat_after or float("inf")):
            return "known"
        return None

    def _alerts(self, findings: Iterable[Finding]) -> list[Alert]:
        """For the problems that no store has muted. It blocks."""
        assert self._journal
        alerts = {
            f.fingerprint: Alert(f, bool(self._journal.get("told", f.fingerprint)), Occurrence(f.time, f.version), None)
            for f in findings
        }
        for location in self.context.state.store_ids:
            try:
                with read_store(location) as store:
                    muted = store.mutes()
                    alerts = {
                        key: alert._replace(
                            first=min(alert.first, store.first_seen(key) or alert.first), store=alert.store or location
                        )
                        for key, alert in alerts.items()
                        if key not in muted
                    }
            except (CapybaraError, OSError) as error:
                self.log.warning("sending without regard to mutes: %s", error)
        return list(alerts.values())

    async def _tell(self, alerts: list[Alert]) -> None:
        assert self._journal and self._poster
        refusal = None
        while alerts:
            # The last message that is allowed tells of all that are left.
            count = 1 if self._messages_allowed() > 1 else len(alerts)
            told, alerts = alerts[:count], alerts[count:]
            try:
                await self._poster.post(message(told, self.settings.format))
            except PermanentError as error:
                refusal = error
            else:
                self._sent.add(1)
                await self._journal.note("told", {alert.finding.fingerprint: time.time_ns() for alert in told})
            self._allowance -= 1
        if refusal:
            raise refusal

    def _messages_allowed(self) -> int:
        now, refill = time.monotonic(), self.settings.burst_refill
        self._allowance = min(self._allowance + (now - self._allowance_at) / refill, self.settings.burst)
        self._allowance_at = now
        if self._allowance < 1:
            raise _StormError("more new problems than `burst` allows messages", (1 - self._allowance) * refill)
        return int(self._allowance)
