from fnmatch import fnmatchcase

from capybara_collector.pipeline.batch import Batch, DataType
from capybara_collector.pipeline.component import Processor
from capybara_collector.pipeline.settings import Settings


class AssignSettings(Settings):
    projects: dict[str, str]
    """The project of each service. `*` stands for any text, and the first match counts."""


class Assign(Processor[AssignSettings]):
    """Assigns runs to projects by their service, for `capybara cost --by project`."""

    settings_type = AssignSettings
    data_types = frozenset({DataType.TRACES})
    needs_meaning = True  # so `validate` wants it after `normalise`, which reads a span's own project

    async def process(self, batch: Batch) -> Batch:
        for view in batch.views:
            view.step.project = view.step.project or self._project_of(view.step.service)
        return batch

    def _project_of(self, service: str) -> str:
        return next((name for pattern, name in self.settings.projects.items() if fnmatchcase(service, pattern)), "")
