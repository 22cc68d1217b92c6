"""The search prompt."""

from collections.abc import Callable

from rich.text import Text
from textual.widget import Widget
from textual.widgets import Input
from textual.widgets.input import Selection

from capybara_collector.report.safe_text import safe


class Prompt(Input):
    """A one-line input that appears on request, and returns the focus when it closes."""

    def __init__(self) -> None:
        super().__init__(max_length=1000, select_on_focus=False)
        self.cursor_blink = False
        self._answer: Callable[[str], None] = lambda text: None
        self._return_to: Widget | None = None

    def ask(self, title: str, example: str, value: str, answer: Callable[[str], None], select: bool = True) -> None:
        """Open the prompt, and pass the submitted text to `answer`.

        If that raises ValueError, the prompt stays open. With `select`, typing replaces `value`.
        """
        self.border_title, self.border_subtitle, self.placeholder = title, None, example
        self._answer, self._return_to = answer, self.screen.focused
        self.value, self.display = value, True
        self.selection = Selection(0 if select else len(value), len(value))
        self.screen.set_focus(self)

    def close(self) -> None:
        self.screen.set_focus(self._return_to)
        self.display = False

    def on_input_submitted(self) -> None:
        self.close()
        try:
            self._answer(self.value)
        except ValueError as error:
            self.display, self.border_subtitle = True, Text(safe(str(error)))
            self.screen.set_focus(self)

    def on_blur(self) -> None:
        self.display = self.screen.focused is self or not self.app.app_focus
