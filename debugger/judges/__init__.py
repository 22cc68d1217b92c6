"""Judges: a model's opinion of stored runs. Nothing else in capybara sends a run to a model."""

from ..judge_questions import FAITHFULNESS, RELEVANCE, TOOLCHECK, Judge
from .client import Endpoint
from .hearing import Report, Ruling, judge_runs

__all__ = ["FAITHFULNESS", "RELEVANCE", "TOOLCHECK", "Endpoint", "Judge", "Report", "Ruling", "judge_runs"]
