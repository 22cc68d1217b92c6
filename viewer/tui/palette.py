"""The command palette."""

from functools import partial

from textual.command import DiscoveryHit, Hit, Hits, Provider
from textual.content import Content

from capybara_collector.viewer.tui.actions import ACTIONS
from capybara_collector.viewer.tui.themes import THEMES


class Commands(Provider):
    """Provides the actions and themes to Textual's command palette."""

    async def discover(self) -> Hits:
        for name, key, target in _commands():
            yield DiscoveryHit(_with_key(Content(name), key), partial(self.app.run_action, target), name)

    async def search(self, query: str) -> Hits:
        matcher = self.matcher(query)
        for name, key, target in _commands():
            if score := matcher.match(name):
                yield Hit(score, _with_key(matcher.highlight(name), key), partial(self.app.run_action, target), name)


def _commands() -> list[tuple[str, str, str]]:
    actions = [(a.help, a.shown, a.target) for group, each in ACTIONS.items() if group != "Move" for a in each]
    themes = [(f"Theme: {name}", "", f"app.use_theme({name!r})") for name in THEMES]
    return [command for command in actions if command[2] != "app.command_palette"] + themes


def _with_key(name: Content, key: str) -> Content:
    return Content.assemble((f"{key:3}", "$accent"), name)
