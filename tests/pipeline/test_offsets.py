"""What a worker commits, and when its clock moves, with no broker."""

import random
from collections import defaultdict

import pytest

from capybara_collector.receivers.kafka.assignment import (
    Assignment,
    Commit,
    Message,
    PartitionKey,
    with_paired_partitions,
)

SPANS, LOGS = PartitionKey("spans", 0), PartitionKey("logs", 0)
IDLE = 10


def fresh(max_hold=3600):
    return Assignment(dict.fromkeys((SPANS, LOGS), Commit(0, 0)), max_hold)


def deliver(assignment, message, linger=0):
    """Its value is the name of its run. Returns whether that is now held."""
    held = assignment.tracker.hold("judge", [message.value], assignment.position([message]), linger)
    assignment.acknowledged([message])
    return bool(held)


def overlapping_runs(rng):
    """Two partitions' messages, and each run's own. No run pauses for as long as IDLE."""
    written = []
    for run in range(40):
        time = rng.uniform(1, 200)
        for _ in range(rng.randint(1, 8)):
            written.append((time := time + rng.uniform(0, IDLE - 1), rng.choice((SPANS, LOGS)), b"%d" % run))
    partitions, runs = {SPANS: [], LOGS: []}, defaultdict(set)
    for time, key, run in sorted(written):
        partitions[key].append(message := Message(key, len(partitions[key]), time, run))
        runs[run].add(message)
    return partitions, runs


@pytest.mark.parametrize("seed", range(60))
def test_whenever_workers_die_each_run_is_judged_whole_and_never_in_part(seed):
    rng = random.Random(seed)
    partitions, runs = overlapping_runs(rng)
    ends = {key: len(messages) for key, messages in partitions.items()}
    commits, judged, exported, lives = dict.fromkeys(partitions, Commit(0, 0)), set(), set(), 0
    while commits != {key: Commit(end, end) for key, end in ends.items()}:
        assert (lives := lives + 1) < 1000
        assignment = Assignment(
            {key: Commit.from_metadata(each.offset, each.metadata) for key, each in commits.items()}, 3600
        )
        assignment.ended_at(ends, 1000)
        known, held, queue, pace = defaultdict(set), set(), [], rng.choice((0.1, 0.9))
        for _ in range(rng.randint(1, 150)):
            key = rng.choice([SPANS, LOGS])
            for message in partitions[key][assignment.partitions[key].offset :][: rng.choice((1, 1, 2, 15))]:
                if not (position := assignment.position([message])).is_context:
                    assignment.tracker.pin(position)
                    queue.append((position, message))
                known[message.value].add(message)
                held |= {message.value} if deliver(assignment, message, IDLE) else set()
            for run in sorted(held):
                if max(message.time for message in known[run]) + IDLE <= assignment.tracker.now:
                    assert known[run] == runs[run]
                    assignment.tracker.pin(position := assignment.tracker.position_of([run]))
                    queue.append((position, run))
                    assignment.tracker.release("judge", run)
                    held.remove(run)
            while queue and rng.random() < pace:
                position, sent = queue.pop(0)
                (exported if isinstance(sent, Message) else judged).add(sent)
                assignment.tracker.unpin(position)
            if rng.random() < 0.5:
                assignment.checkpoint()
                assert all(new >= commits[key] for key, new in assignment.commits.items())
                commits = assignment.commits
    assert judged == runs.keys()
    assert exported == set().union(*runs.values())


def test_time_passes_only_as_far_as_the_slowest_partition_is_known():
    assignment = fresh()
    deliver(assignment, Message(SPANS, 0, 500, b"run"))
    assert assignment.tracker.now == 0
    assignment.ended_at({SPANS: 1, LOGS: 2}, 900)
    deliver(assignment, Message(LOGS, 0, 100, b"run"))
    assert assignment.tracker.now == 100
    deliver(assignment, Message(LOGS, 1, 200, b"run"))
    assert assignment.tracker.now == 900
    assert assignment.position([Message(SPANS, 1, 30, b"from a slow clock")]).time == 900


def test_a_partition_far_ahead_waits_for_the_others():
    assignment = fresh()
    assignment.acknowledged([Message(SPANS, 0, 500, b"little")])
    assert not assignment.ahead
    assignment.acknowledged([Message(SPANS, 1, 501, bytes(17 * 2**20))])
    assert assignment.ahead == {SPANS}
    assignment.acknowledged([Message(LOGS, 0, 499, b"")])
    assert not assignment.ahead


def test_a_run_that_never_ends_is_let_go_of_and_counted():
    assignment, overlong = fresh(max_hold=100), 0
    for offset in range(1000):
        deliver(assignment, Message(SPANS, offset, offset, b"endless"))
        overlong += assignment.checkpoint()
        assert offset - assignment.commits[SPANS].offset <= 101
    assert overlong == 9


def test_a_log_that_was_cut_short_is_not_taken_for_context():
    assignment = Assignment({SPANS: Commit(50, 80)}, 3600)
    assert assignment.is_context(Message(SPANS, 50, 1, b""))
    assert not assignment.is_context(Message(SPANS, 3, 1, b""))


@pytest.mark.parametrize("logs", [2, 4, 7])
def test_log_partitions_follow_those_of_spans_whatever_the_group_says(logs):
    dealt = [
        [PartitionKey("spans", 0), PartitionKey("spans", 3), PartitionKey("logs", 1)],
        [PartitionKey("spans", 1), PartitionKey("spans", 2), PartitionKey("metrics", 0)],
    ]
    first, second = (with_paired_partitions(given, {"spans": 4, "logs": logs}) for given in dealt)
    assert sorted(key.partition for key in first + second if key.topic == "logs") == list(range(logs))
    assert {key.partition % 4 for key in first} == {0, 3}
    assert PartitionKey("metrics", 0) in second
