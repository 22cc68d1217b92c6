"""Finds the `detect` processors of a configuration."""

from collections.abc import Iterable

from capybara_collector.analysis.detector_set import DetectorSet
from capybara_collector.pipeline.batch import DataType
from capybara_collector.pipeline.plan import PipelinePlan, Plan
from capybara_collector.processors.detect.settings import DetectSettings


def judging_pipelines(pipelines: Iterable[PipelinePlan]) -> list[tuple[PipelinePlan, DetectSettings]]:
    """Each traces pipeline that has `detect`, with that processor's settings."""
    return [
        (pipeline, processor.settings)
        for pipeline in pipelines
        for processor in pipeline.processors
        if pipeline.data_type is DataType.TRACES and isinstance(processor.settings, DetectSettings)
    ]


def raised_by(plan: Plan) -> set[str]:
    """The types of finding that a configuration's detectors and rules can raise."""
    return {name for _, settings in judging_pipelines(plan.pipelines) for name in DetectorSet(settings.detectors).types}


def limits_spending(plan: Plan) -> bool:
    """Whether a configuration has a budget for cost or tokens."""
    budgets = (dict(settings.detectors)["budget"] for _, settings in judging_pipelines(plan.pipelines))
    return any(each.enabled and (each.max_cost_usd or each.max_tokens) for each in budgets)
