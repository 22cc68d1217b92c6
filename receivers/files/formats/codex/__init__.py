"""Codex's session logs, which it calls rollouts. `rollout.CodexLog` converts them to spans."""

from capybara_collector.receivers.files.formats.codex.rollout import CodexLog

FORMATS = [CodexLog]
