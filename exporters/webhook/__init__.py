"""The `webhook` exporter: alerts on new problems, with deduplication and a rate limit."""

import asyncio
import time
from collections.abc import Iterable
from math import inf

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from capybara_collector.exporters.webhook.journal import Journal
from capybara_collector.exporters.webhook.messages import Alert, message
from capybara_collector.exporters.webhook.posting import Poster
from capybara_collector.exporters.webhook.settings import WebhookSettings
from capybara_collector.pipeline.batch import Batch, DataType
from capybara_collector.pipeline.errors import CapybaraError, PermanentError
from capybara_collector.pipeline.model import Finding
from capybara_collector.pipeline.sending.exporter import MisdirectedError, QueuedExporter
from capybara_collector.store.mutes import mute_of
from capybara_collector.store.queries.findings import SEVERITIES
from capybara_collector.store.queries.problems import Occurrence
from capybara_collector.store.reader import read_store


class _RateLimitError(MisdirectedError):
    """The `burst` rate limit was reached. The findings stay queued whatever `retry_on_failure` says."""


class WebhookExporter(QueuedExporter[WebhookSettings]):
    """Posts one message for each new problem, as JSON or to Slack."""

    settings_type = WebhookSettings
    data_types = frozenset({DataType.TRACES})

    async def start(self) -> None:
        self._journal = Journal(self.context.state.folder(f"{self.context.state_name}.journal"))
        self.exit_stack.push_async_callback(self._journal.close)
        self._poster = Poster(self.settings)
        self.exit_stack.push_async_callback(self._poster.close)
        self._lock = asyncio.Lock()
        self._tokens, self._refilled_at = float(self.settings.burst), time.monotonic()  # a token bucket
        meter = self.context.meter
        self._sent = meter.counter("capybara_webhook_messages", "Messages that were delivered.")
        self._unsent = meter.counter("capybara_webhook_unsent_findings", "Findings that made no message.", "reason")
        await super().start()

    async def stop(self) -> None:
        await self.exit_stack.aclose()
        await super().stop()

    async def export(self, batch: Batch) -> None:
        """Queue the findings that need an alert. Every occurrence is queued, since the first may yet be withdrawn."""
        if not (findings := batch.findings):
            return
        if withdrawn := {finding.id: finding.revision for finding in findings if finding.withdrawn}:
            await self._journal.record("withdrawn", withdrawn)
        if pending := self._needing_alerts(findings):
            await super().export(batch.with_findings(pending))

    async def send(self, data_type: DataType, wire: bytes) -> None:
        """Post an alert for each new problem. Those that were posted in an earlier try are skipped."""
        findings = Batch(data_type, ExportTraceServiceRequest.FromString(wire), "findings").findings
        async with self._lock:
            findings = self._needing_alerts(findings)
            problems: dict[str, Finding] = {}
            for finding in sorted(findings, key=lambda f: (-SEVERITIES.index(f.severity), f.time)):
                problems.setdefault(finding.fingerprint, finding)
            if not problems:
                return
            alerts = await asyncio.to_thread(self._alerts, problems.values())
            await self._post(alerts)
            self._unsent.add(len(problems) - len(alerts), "muted")

    def _needing_alerts(self, findings: list[Finding]) -> list[Finding]:
        pending = []
        for finding in findings:
            if reason := self._reason_to_skip(finding):
                self._unsent.add(1, reason)
            else:
                pending.append(finding)
        return pending

    def _reason_to_skip(self, finding: Finding) -> str | None:
        withdrawn = self._journal.get("withdrawn", finding.id)
        if finding.withdrawn or (withdrawn is not None and withdrawn >= finding.revision):
            return "withdrawn"
        if SEVERITIES.index(finding.severity) < SEVERITIES.index(self.settings.min_severity):
            return "severity"
        alerted_at, repeat_after = self._journal.get("told", finding.fingerprint), self.settings.repeat_after or inf
        return "known" if alerted_at is not None and (time.time_ns() - alerted_at) / 1e9 < repeat_after else None

    def _alerts(self, findings: Iterable[Finding]) -> list[Alert]:
        """Build alerts for the problems that no store has muted. It blocks."""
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
                        if not mute_of(muted, alert.finding)
                    }
            except (CapybaraError, OSError) as error:
                self.log.warning("cannot read mutes from the store, so none are applied: %s", error)
        return list(alerts.values())

    async def _post(self, alerts: list[Alert]) -> None:
        refusal = None
        while alerts:
            # The last message that is allowed lists all the remaining problems.
            count = 1 if self._messages_allowed() > 1 else len(alerts)
            group, alerts = alerts[:count], alerts[count:]
            try:
                await self._poster.post(message(group, self.settings.format))
            except PermanentError as error:
                refusal = error
            else:
                self._sent.add(1)
                await self._journal.record("told", {alert.finding.fingerprint: time.time_ns() for alert in group})
            self._tokens -= 1
        if refusal:
            raise refusal

    def _messages_allowed(self) -> int:
        now, refill = time.monotonic(), self.settings.burst_refill
        self._tokens = min(self._tokens + (now - self._refilled_at) / refill, self.settings.burst)
        self._refilled_at = now
        if self._tokens < 1:
            raise _RateLimitError("more new problems than `burst` allows messages", (1 - self._tokens) * refill)
        return int(self._tokens)
