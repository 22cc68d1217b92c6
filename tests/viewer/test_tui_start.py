"""The interface and the pipeline beside it start at the same time."""

import pytest

from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.viewer.tui.browser.run_list import RunList
from capybara_collector.viewer.tui.status import StatusMessage
from tests.support.tui import browsing, in_a_loop
from tests.support.upstream import until


@pytest.mark.slow
@in_a_loop
async def test_looks_from_before_the_store_was_made_draw_no_warning(tmp_path, monkeypatch):
    async with browsing(tmp_path / "capybara.db", reports=[]) as user:
        looks = []

        async def overtaken(_):
            looks.append(None)
            if len(looks) == 1:
                user.app.browser.show_message(StatusMessage("ready"))
                raise CapybaraError("there is no store")

        monkeypatch.setattr(RunList, "refresh_from_store", overtaken)
        await until(lambda: len(looks) > 1)
        await user.settle()
        assert "there is no store" not in user.screen
