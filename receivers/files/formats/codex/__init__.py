"""Codex's session logs, which it calls rollouts, and the output of `codex exec --json`."""

from capybara_collector.receivers.files.formats.codex.exec_output import CodexExecOutput
from capybara_collector.receivers.files.formats.codex.rollout import CodexLog

FORMATS = [CodexLog, CodexExecOutput]
