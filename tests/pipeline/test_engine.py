"""How the engine wires, starts, drains and stops components."""

import asyncio

import pytest

from capybara_collector.pipeline.batch import DataType
from capybara_collector.pipeline.component import Processor
from capybara_collector.pipeline.engine import Engine
from capybara_collector.pipeline.errors import CapybaraError, PermanentError, RetryableError
from capybara_collector.pipeline.plan import ComponentPlan, PipelinePlan, Plan
from capybara_collector.pipeline.settings import Settings
from tests.support import otlp
from tests.support.harness import Sink, Source

REQUEST = otlp.traces(otlp.root())


class Step(Processor):
    async def process(self, batch):
        return batch


class Rig:
    """Builds components that note each call in `events`, then run the hook of that name if they were given one."""

    def __init__(self, folder):
        self.folder = folder
        self.events = []
        self.pipelines = []

    def part(self, base, id, redacts=False, **hooks):
        def noting(name):
            async def method(component, *args):
                self.events.append(f"{name} {id}")
                return await hooks.get(name, getattr(base, name))(component, *args)

            return method

        members = {name: noting(name) for name in ("start", "drain", "stop", "process") if hasattr(base, name)}
        members |= {"redacts": redacts, "inspect": lambda *_: self.events.append(f"inspect {id}")}
        return ComponentPlan(id, type(id, (base,), members), Settings())

    def pipeline(self, *parts, name="", data_type=DataType.TRACES):
        """A part that is only an id is a source if it starts with `in`, else a sink."""
        parts = [self.part(Source if p.startswith("in") else Sink, p) if isinstance(p, str) else p for p in parts]
        groups = (tuple(p for p in parts if issubclass(p.type, base)) for base in (Source, Step, Sink))
        self.pipelines.append(PipelinePlan(data_type, name, *groups))

    def engine(self, **options):
        return Engine(Plan(tuple(self.pipelines), self.folder / "state"), **options)

    def run(self, body=None, **options):
        async def main():
            async with self.engine(**options) as engine:
                await (body(engine) if body else engine.receivers["in"].send(REQUEST))
            return engine

        return asyncio.run(main())

    def order(self, call):
        return [event.split()[1] for event in self.events if event.split()[0] == call]


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path)


def raising(error):
    async def hook(*_):
        raise error

    return hook


def test_starts_from_the_back_and_drains_from_the_front(rig):
    rig.pipeline("in", rig.part(Step, "a"), rig.part(Step, "b"), "out")
    rig.run()
    assert rig.order("start") == ["out", "b", "a", "in"]
    assert rig.order("drain") == rig.order("stop") == ["in", "a", "b", "out"]


def test_fan_in_and_fan_out(rig):
    rig.pipeline("in", "in2", "both", "first")
    rig.pipeline("in", "both", "second", name="other")

    async def send(engine):
        for receiver in engine.receivers.values():
            await receiver.send(REQUEST)

    counts = {id: len(sink.batches) for id, sink in rig.run(send).exporters.items()}
    assert counts == {"both": 3, "first": 2, "second": 1}
    assert sorted(rig.order("start")) == ["both", "first", "in", "in2", "second"]


def test_processors_are_shared_by_pipelines_of_one_name(rig):
    step = rig.part(Step, "step")
    rig.pipeline("in", step, "out")
    rig.pipeline("in", step, "out", data_type=DataType.LOGS)
    rig.pipeline("in", step, "out", name="other")
    rig.run()
    assert rig.order("start").count("step") == 2


def test_every_processor_inspects_a_batch_before_it_is_redacted(rig):
    rig.pipeline("in", rig.part(Step, "a"), rig.part(Step, "censor", redacts=True), rig.part(Step, "b"), "out")
    rig.run()
    seen = [event for event in rig.events if event.startswith(("inspect", "process"))]
    assert seen == ["inspect a", "process a", "inspect censor", "inspect b", "process censor", "process b"]


def test_a_held_batch_can_be_emitted_while_draining(rig):
    held = []

    async def hold(_, batch):
        held.append(batch)

    async def release(step):
        assert rig.order("process") == ["holder"]
        await step.emit[DataType.TRACES](held.pop())

    rig.pipeline("in", rig.part(Step, "holder", process=hold, drain=release), rig.part(Step, "later"), "out")
    assert len(rig.run().exporters["out"].batches) == 1
    assert rig.order("process") == ["holder", "later"]


@pytest.mark.parametrize("apart", [False, True], ids=["one pipeline", "two pipelines"])
@pytest.mark.parametrize(
    ("errors", "answer"),
    [
        ((None, RetryableError("full")), RetryableError),
        ((PermanentError("bad"), None), PermanentError),
        ((PermanentError("bad"), RetryableError("full")), RetryableError),
    ],
)
def test_one_refusal_refuses_the_batch(rig, apart, errors, answer):
    rig.pipeline("in", "a", *([] if apart else ["b"]))
    if apart:
        rig.pipeline("in", "b", name="other")

    async def send(engine):
        engine.exporters["a"].error, engine.exporters["b"].error = errors
        with pytest.raises(answer):
            await engine.receivers["in"].send(REQUEST)

    sinks = rig.run(send).exporters.values()
    assert [len(sink.batches) for sink in sinks] == [int(error is None) for error in errors]


def test_a_bug_in_a_component_is_a_refusal_that_quotes_nothing(rig, caplog):
    rig.pipeline("in", rig.part(Step, "buggy", process=raising(KeyError("a prompt"))), "out")
    with pytest.raises(RetryableError, match="KeyError") as caught:
        rig.run()
    assert "a prompt" not in str(caught.value) + caplog.text


def test_a_failed_start_stops_what_had_started(rig):
    rig.pipeline("in", rig.part(Step, "bad", start=raising(OSError("no room"))), "out")
    with pytest.raises(CapybaraError, match=r"cannot start processor\.bad: no room"):
        rig.run()
    assert rig.events == ["start out", "start bad", "stop bad", "stop out"]


def test_a_failed_background_task_ends_the_engine(rig):
    async def spawn(step):
        step.context.spawn(raising(CapybaraError("gone"))())

    rig.pipeline("in", rig.part(Step, "worker", start=spawn), "out")
    with pytest.raises(CapybaraError, match="gone"):
        rig.run(Engine.wait)
    assert rig.order("stop") == ["in", "worker", "out"]


def test_a_drain_that_hangs_is_cut_short(rig, caplog):
    rig.pipeline("in", rig.part(Sink, "out", drain=lambda _: asyncio.Event().wait()))
    rig.run(drain_seconds=0.01)
    assert rig.order("stop") == ["in", "out"]
    assert "stopped before all was sent" in caplog.text


def test_a_state_folder_serves_one_engine_at_a_time(rig):
    async def use_state(sink):
        sink.context.folder()

    async def start_another(_):
        with pytest.raises(CapybaraError, match="another capybara is using the state folder"):
            async with rig.engine():
                pass

    rig.pipeline("in", rig.part(Sink, "out", start=use_state))
    rig.run(start_another)
    assert rig.run().exporters["out"].batches


def test_a_processor_that_only_logs_have_drains_before_the_shared_one_that_it_feeds(rig):
    shared = rig.part(Step, "shared")
    rig.pipeline("in", shared, "out")
    rig.pipeline("in", rig.part(Step, "holder"), shared, rig.part(Step, "last"), "out", data_type=DataType.LOGS)
    rig.run()
    assert rig.order("drain") == rig.order("start")[::-1] == ["in", "holder", "shared", "last", "out"]


@pytest.mark.parametrize("error", [CapybaraError("broken"), KeyError("bug"), TimeoutError()])
@pytest.mark.parametrize("failing", ["in", "a", "out"])
def test_a_drain_that_fails_does_not_skip_the_others(rig, failing, error):
    roles = {"in": Source, "a": Step, "b": Step, "out": Sink, "out2": Sink}
    rig.pipeline(*(rig.part(r, id, **{"drain": raising(error)} if id == failing else {}) for id, r in roles.items()))
    with pytest.raises(type(error)):
        rig.run()
    assert rig.order("drain") == list(roles)
