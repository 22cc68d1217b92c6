"""Selects the spans to show as evidence under a finding."""

from collections import defaultdict
from collections.abc import Sequence

from capybara_collector.analysis.calls.pairing import ToolCall
from capybara_collector.pipeline.model import Step
from capybara_collector.report.run_tree import Node, RunTree
from capybara_collector.store.reader import FindingRow


class Evidence:
    """Maps a finding's evidence to node positions in the run's tree."""

    def __init__(self, tree: RunTree, nodes: Sequence[Node], position: dict[str, int]) -> None:
        self._tree, self._nodes, self._position = tree, nodes, position
        self._named = dict(position)
        self._stand_ins: dict[tuple[int, str], list[int]] = defaultdict(list)
        for at, node in enumerate(nodes):
            if isinstance(node, ToolCall):
                self._stand_ins[position[node.step.span], node.tool].append(at)
            elif node.own_id:
                self._named[node.own_id] = at

    def exhibits(self, finding: FindingRow) -> list[int]:
        """Return the positions of the flagged span and its evidence, in time order."""
        if (at := self._position.get(finding.span_id)) is None:
            return []
        shown = {at, *(self._named[span] for span in finding.evidence if span in self._named)}
        call = self._tree.call_of(self._nodes[at])
        if len(shown) == 1 and call and call.read_by and call.read_by.step.outputs:
            shown.add(self._position[call.read_by.step.span])
        # A call that has no span is cited by the turn that read its result, which may be the one at fault.
        for turn in list(shown):
            if stand_ins := self._stand_ins.get((turn, finding.tool)):
                shown -= {turn} - {at}
                shown.update([each for each in stand_ins if self._nodes[each].failed] or stand_ins)
        return sorted(shown, key=self._chronology)

    def _chronology(self, position: int) -> tuple[int, int, int]:
        node = self._nodes[position]
        return (node.start, 1, position) if isinstance(node, Step) else (node.step.start, 0, position)
