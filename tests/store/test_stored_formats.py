"""What is on disk does not depend on how the classes in memory are laid out."""

import msgspec
import pytest

from capybara_collector.pipeline.model import Body, Cost, MessageOutline, Step, Usage
from capybara_collector.pipeline.storage import formats
from capybara_collector.pipeline.storage.formats import STEP, RecordCodec, StoredStep, layout
from capybara_collector.pipeline.view import View
from capybara_collector.processors.detect.run_state import EmittedFindings

OUTLINE = ["call", "c1", "get_price", True, {"id": 7}]
# As version 1 writes them, in its order. Each has a value of its own, so that a swap shows.
FIELDS = {
    **{"span": "span", "parent": "parent", "name": "name", "start": 1, "end": 2, "failed": True, "digest": 3},
    **{"event": False, "remote_parent": True, "service": "service", "version": "version", "scope": "scope"},
    **{"kind": "llm", "own_id": "own", "session": "session", "user": "user", "project": "project"},
    **{"model": "model", "provider": "provider", "tier": "tier", "response_id": "response", "finish": "finish"},
    **{"tool": "tool", "call_id": "call", "usage": [10, 11, 5, 4, 3], "cost": [4.0, 1.0, 0.5, 0.25, True]},
    **{"inputs": [OUTLINE], "outputs": [], "signals": {"rule": 1}},
}
WRITTEN = msgspec.msgpack.encode(list(FIELDS.values()))
MEANT = FIELDS | {
    "usage": Usage(input=10, output=11, cache_read=5, cache_write=4, cache_write_1h=3),
    "cost": Cost(total=4.0, input=1.0, cache_read=0.5, cache_write=0.25, reported=True),
    "inputs": [MessageOutline(role="call", call_id="c1", name="get_price", failed=True, signals={"id": 7})],
}


def test_a_step_of_version_1_is_read_and_only_gains_fields_at_its_end():
    assert STEP.decode(WRITTEN) == Step(**MEANT)
    written = dict(zip(FIELDS, msgspec.msgpack.decode(STEP.encode(Step(**MEANT))), strict=False))
    assert written | {part: written[part][:5] for part in ("usage", "cost")} == FIELDS


def test_the_fields_in_memory_may_be_in_any_order():
    fields = [(field.name, field.type) for field in reversed(msgspec.structs.fields(Step))]
    reordered = msgspec.defstruct("Reordered", fields, array_like=True)
    codec = RecordCodec(list[reordered], list[StoredStep])
    step = Step(**MEANT)
    written, same = formats.STEPS.encode([step]), reordered(**msgspec.structs.asdict(step))
    assert codec.decode(written) == [same]
    assert codec.encode([same]) == written


def names(structs):
    return [{name: names(inner) for name, inner in fields} for _, fields in structs]


@pytest.mark.parametrize(
    ("in_memory", "on_disk"),
    [(View, formats.StoredView), (Body, formats.StoredBody), (EmittedFindings, formats.StoredEmittedFindings)],
)
def test_every_field_in_memory_has_its_place_on_disk(in_memory, on_disk):
    assert names(layout(in_memory)) == names(layout(on_disk))
