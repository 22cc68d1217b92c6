"""Asks a judge one question about a text that is in no store."""

import asyncio
from contextlib import aclosing
from typing import Any

from capybara_collector.debugger.judge_questions import task_for
from capybara_collector.debugger.judges.client import Endpoint, JudgeClient
from capybara_collector.debugger.judges.prompt import Verdict, messages_for, read_verdict
from capybara_collector.debugger.scoring import redacted_content
from capybara_collector.pipeline.redaction import SECRETS_ONLY


def ask_judge(endpoint: Endpoint, question: str, text: str, asked: str | None = None) -> Verdict:
    """Ask a yes-or-no question about an agent's answer, or whether it meets a rubric. `asked` is what it answers.

    Secrets are masked first, and nothing is cached. It blocks, and raises CapybaraError if it gets no verdict.
    """
    given = {"answer": text} if asked is None else {"question": asked, "answer": text}
    data: dict[str, Any] = {key: redacted_content(value, SECRETS_ONLY) for key, value in given.items()}

    async def ask() -> Verdict:
        async with aclosing(JudgeClient(endpoint, asyncio.Event())) as client:
            reply = await client.ask(messages_for(task_for(question), data))
        return read_verdict(reply.text if reply else "")

    return asyncio.run(ask())
