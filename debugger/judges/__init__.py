"""Model judges, which ask an LLM to assess stored runs. Nothing else in capybara sends a run to a model."""

from capybara_collector.debugger.judge_questions import FAITHFULNESS, RELEVANCE, TOOLCHECK, Judge
from capybara_collector.debugger.judges.client import Endpoint
from capybara_collector.debugger.judges.rubric import ask_judge
from capybara_collector.debugger.judges.runner import JudgeReport, JudgeResult, judge_runs

__all__ = [
    "FAITHFULNESS",
    "RELEVANCE",
    "TOOLCHECK",
    "Endpoint",
    "Judge",
    "JudgeReport",
    "JudgeResult",
    "ask_judge",
    "judge_runs",
]
