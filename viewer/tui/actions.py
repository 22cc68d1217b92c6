"""The table of actions, from which the key bindings, footer hints, help and command palette are built.

An action `screen.x` calls `action_x` on the screen, and `focused.x` calls it on the focused pane.
"""

from typing import NamedTuple

from textual.binding import Binding


class Action(NamedTuple):
    """One user action: its keys, its Textual target and its help text."""

    keys: str  # Textual's names, with commas between
    shown: str
    target: str
    help: str
    hint: str = ""  # its name in the footer, which keeps the earliest that fit


def hint(shown: str, target: str, name: str) -> Action:
    """Make a footer hint for a secondary screen. It binds no key."""
    return Action("", shown, target, "", name)


EXIT_HINTS = (hint("esc", "screen.back", "back"), hint("q", "app.quit", "quit"))

ACTIONS = {
    "Find": (
        Action("n", "n", "screen.finding(1)", "Next finding, in this run and then in the next", "finding"),
        Action("N", "N", "screen.finding(-1)", "Previous finding"),
        Action("slash", "/", "screen.search_run", "Search this run", "find"),
        Action("s,F", "s", "screen.search_runs", "Search or filter all runs", "search"),
        Action("o", "o", "screen.overview", "Overview: failures, cost and scores over time", "overview"),
        Action("p", "p", "screen.problems", "Problems: findings grouped across runs", "problems"),
        Action("S", "S", "screen.sessions", "Sessions, as conversations", "sessions"),
    ),
    "Look": (
        Action("w", "w", "screen.view('cost')", "Cost waterfall, most expensive call first", "cost"),
        Action("c", "c", "screen.view('context')", "Context: what filled each turn's window", "context"),
        Action("f", "f", "screen.filter_kind", "Filter spans by kind", "kind"),
        Action("x", "x", "screen.plumbing", "List or fold the framework's plumbing spans"),
        Action("a", "a", "screen.raw", "Raw attributes", "raw"),
        Action("y", "y", "focused.yank", "Copy the selected value, or id", "copy"),
        Action("z", "z", "screen.zoom", "Zoom the pane to the whole screen", "zoom"),
    ),
    "Debug": (
        Action("v", "v", "screen.score", "Score the run, with a comment", "score"),
        Action("d", "d", "screen.diff", "Diff: mark a run, then d on another", "diff"),
        Action("b", "b", "screen.blame", "Blame: the calls most likely to have caused a bad run", "blame"),
        Action("r", "r", "screen.replay", "Replay the run on its recording", "replay"),
        Action("e", "e", "screen.replay(True)", "Edit the selected tool's result, and replay with it", "edit"),
        Action("t", "t", "screen.export", "Export the run as a pytest case", "test"),
    ),
    "Move": (
        Action("j,down", "j ↓", "focused.step(1)", "Down"),
        Action("k,up", "k ↑", "focused.step(-1)", "Up"),
        Action("pagedown,ctrl+d,space", "pgdn", "focused.turn_page(1)", "A page down"),
        Action("pageup,ctrl+u", "pgup", "focused.turn_page(-1)", "A page up"),
        Action("g,home", "g", "focused.jump(0)", "To the top"),
        Action("G,end", "G", "focused.jump(-1)", "To the bottom"),
        Action("enter", "enter", "focused.choose", "Open, expand or fold", "expand"),
        Action("tab,l,right", "tab →", "screen.pane(1)", "Next pane", "pane"),
        Action("shift+tab,h,left", "⇧tab ←", "screen.pane(-1)", "Previous pane"),
        Action("escape", "esc", "screen.back", "Back: close, or clear a search or filter"),
    ),
    "Program": (
        Action("m", "m", "screen.messages", "What is listening, and the pipeline's messages"),
        Action("T", "T", "app.next_theme", "Next theme"),
        Action("ctrl+p,colon", ":", "app.command_palette", "Command palette", "commands"),
        Action("question_mark", "?", "screen.help", "Help", "help"),
        Action("q,ctrl+c", "q", "app.quit", "Quit", "quit"),
    ),
}
EVERY_ACTION = [action for group in ACTIONS.values() for action in group]

# With priority, a key is acted on before the next is routed, so that what is typed right after `/` is not lost.
BINDINGS = [Binding(action.keys, action.target, action.help, priority=True) for action in EVERY_ACTION]
