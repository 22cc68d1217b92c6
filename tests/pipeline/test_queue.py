"""The durable queue's bounds."""

import asyncio
import random
import re
import shutil
from pathlib import Path

import pytest

from capybara_collector.pipeline.errors import RetryableError
from capybara_collector.pipeline.sending.dead_letter import QueueUsage, requeue
from capybara_collector.pipeline.sending.queue import DurableQueue
from tests.support.full_disk import files_limited_to

NOISE = random.Random(1).randbytes(2**18)


def always(_):
    return True


def with_queue(folder, scenario):
    async def main():
        queue = DurableQueue(folder, ["a"], dead_letter_limit=2**20)
        try:
            await scenario(queue)
        finally:
            await queue.close()

    asyncio.run(main())


def test_a_full_disk_refuses_and_sending_makes_room_again(tmp_path):
    async def scenario(queue):
        stored = 0
        with files_limited_to(2**21):
            with pytest.raises(RetryableError, match="cannot write to the queue"):
                for _ in range(20):
                    await queue.put("a", NOISE, 1, always)
                    stored += 1
            assert (await queue.usage("a")).items == stored > 0
            for _ in range(stored):
                await queue.remove("a", await queue.take("a", 1))
            await queue.put("a", NOISE, 1, always)
        assert (await queue.usage("a"))[:3] == (1, 1, len(NOISE))

    with_queue(tmp_path, scenario)


def test_what_was_taken_but_not_removed_comes_again_in_order(tmp_path):
    async def before(queue):
        for payload in (b"1", b"2", b"3"):
            await queue.put("a", payload, 1, always)
        await queue.remove("a", (await queue.take("a", 99))[1:2])

    async def after(queue):
        await queue.put("a", b"4", 1, always)
        entries = await queue.take("a", 99)
        assert [entry.payload for entry in entries] == [b"1", b"3", b"4"]
        await queue.remove("a", entries)
        assert await queue.usage("a") == QueueUsage()

    with_queue(tmp_path, before)
    with_queue(tmp_path, after)


@pytest.mark.parametrize("make_room", [requeue, shutil.rmtree, lambda folder: [*map(Path.unlink, folder.iterdir())]])
def test_a_full_shelf_drops_nothing_and_refuses_new_batches_until_there_is_room(tmp_path, make_room):
    async def scenario(queue):
        for _ in range(10):
            await queue.put_dead_letter("a", NOISE, 1)
        assert (await queue.dead_letter_usage("a")).items == len(list(tmp_path.glob("a.aside/*"))) == 10
        with pytest.raises(RetryableError, match=r"max_set_aside_mib.*`capybara resend`, or delete .*a\.aside"):
            await queue.put("a", b"refused", 1, always)
        await asyncio.sleep(0.02)
        make_room(tmp_path / "a.aside")
        await queue.put("a", b"taken", 1, always)
        assert (await queue.usage("a")).items == 1

    with_queue(tmp_path, scenario)


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads Linux's memory figures")
def test_memory_does_not_grow_with_the_backlog(tmp_path):
    def resident():
        return int(re.search(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024

    async def scenario(queue):
        before = resident()
        for _ in range(50):
            await asyncio.gather(*(queue.put("a", NOISE, 1, always) for _ in range(10)))
        queue.end()
        while await queue.take("a", 2**20):
            assert resident() - before < 60 * 2**20

    with_queue(tmp_path, scenario)
