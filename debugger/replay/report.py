"""The warnings shown before a replay, and its result. Any of this text may come from a trace."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from capybara_collector.analysis.secrets.scanner import MASK
from capybara_collector.debugger.recording import Recording
from capybara_collector.debugger.replay.player import Mode, Player, Stop
from capybara_collector.debugger.replay.providers import live_hosts
from capybara_collector.debugger.replay.tool_safety import only_reads
from capybara_collector.pipeline.storage.location import Location
from capybara_collector.store.reader import RunRow


class Replay(Struct, frozen=True):
    """The result of a replay."""

    original: str  # trace ids
    trace: str | None  # None if the program sent no run
    store: Location  # which holds it
    exit_status: int
    stop: Stop | None  # None if it went through
    recorded_turns: int
    live_turns: int
    served_tools: list[str]  # one for each call
    real_tools: list[str]
    reproduced_tools: list[str]  # real tools that gave the recorded result
    swapped_tools: list[str]  # real tools whose result was replaced before the model read it
    traces: list[str] = []  # every new run that stands for one that was asked for, oldest first


def cautions(recording: Recording, mode: Mode, environment: Mapping[str, str]) -> list[str]:
    """Return a warning for each thing that the replay will do for real."""
    said = []
    unwrapped = {use.tool for use in recording.tools if not (use.servable or use.is_history)}
    if real := sorted(tool for tool in unwrapped if mode.run_tools or only_reads(tool)):
        said.append(f"These tools WILL RUN FOR REAL unless a capybara SDK serves them: {', '.join(real)}.")
    if mode.live_model or mode.edit:
        which = "Every model call goes" if mode.live_model else "Model calls after the edit go"
        hosts = " or ".join(live_hosts(environment, recording))
        said.append(f"{which} live, to {hosts}." if hosts else f"{which} live, but no key or base URL is set.")
        if mode.run_tools:
            said.append("Tool calls that are not in the recording WILL RUN FOR REAL.")
    if masked := sorted({use.tool for use in recording.tools if use.servable and MASK.search(use.result or "")}):
        said.append(f"Secrets were masked in the results of {', '.join(masked)}, and are served masked.")
    return said


def conclude(player: Player, exit_status: int, runs: Sequence[RunRow], store: Location) -> Replay:
    """Build the result of a replay after its program has exited, from the new runs that are to be judged."""
    is_session = sum(not run.context for run in player.recording.runs) > 1
    main = max(runs, key=lambda run: run.start_ns if is_session else run.llm_calls + run.tool_calls, default=None)
    trace = main.trace if main else None
    recorded = len(player.recording.turns) - len(player.waiting)
    stop = player.stop or _incomplete_stop(player, exit_status, trace, recorded)
    return Replay(
        original=player.recording.trace,
        trace=trace,
        store=store,
        exit_status=exit_status,
        stop=stop,
        recorded_turns=recorded,
        live_turns=player.live_turns,
        served_tools=[use.tool for use in player.served],
        real_tools=player.real_tools,
        reproduced_tools=sorted({use.tool for use in player.reproduced}),
        swapped_tools=sorted({use.tool for use in player.swapped}),
        traces=[run.trace for run in runs],
    )


def _incomplete_stop(player: Player, exit_status: int, trace: str | None, recorded: int) -> Stop | None:
    """Return a reason to fail if the program exited without completing the replay."""
    recording, mode = player.recording, player.mode
    expected = [turn for turn in player.waiting if not (turn.within_tool or turn.context)]
    if exit_status and not recording.failed:
        return Stop(f"the program exited with status {exit_status}")
    if expected and not (recorded or player.live_turns):
        reason = "no model call reached the replay: the client must take a base URL such as OPENAI_BASE_URL"
        return Stop(reason, is_error=True)
    if mode.edit and not player.edit_used:
        return Stop(f"the edited result of {mode.edit.use.tool} was never used")
    if expected and not (player.is_live or mode.tests_fix):
        return Stop(f"the program ended after {recorded} of the recording's {recorded + len(expected)} model calls")
    if not (player.is_live or recorded or player.served):
        return Stop("the program asked for nothing that is in the recording")
    if trace is None and any(run.context for run in recording.runs):
        return Stop("the program sent no trace of this run's question: it must ask that, and flush on exit")
    if trace is None:
        return Stop("the program sent no trace: it must be instrumented, and flush on exit", is_error=True)
    return None
