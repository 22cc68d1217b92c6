"""Measures the best throughput that one core could reach: the libraries in a bare loop, with no product logic.

It queues, decodes, flattens, splits and hashes, scans, compresses and inserts. It builds no search index, and does no
normalising or detection.
"""

import gc
import sqlite3
import tempfile
import time
from pathlib import Path

import hyperscan
import lmdb
import msgspec
import orjson
import zstandard
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from xxhash import xxh3_128_digest

LONG = 200  # characters from which a value counts as content


def spans_per_cpu_second(traffic: Path, scratch: Path) -> float:
    """The best of three, with no garbage collection."""
    gc.disable()
    try:
        return max(_loop(traffic, Path(tempfile.mkdtemp(dir=scratch))) for _ in range(3))
    finally:
        gc.enable()


def _loop(traffic: Path, scratch: Path) -> float:
    queue = lmdb.open(str(scratch / "ceiling.queue"), map_size=2**36)
    store = sqlite3.connect(scratch / "ceiling.db")
    store.executescript("""
        PRAGMA journal_mode = WAL;
        PRAGMA cache_size = -65536;
        PRAGMA wal_autocheckpoint = 10000;
        CREATE TABLE spans (trace BLOB, span BLOB, attributes BLOB, refs BLOB);
        CREATE INDEX spans_by_trace ON spans (trace);
        CREATE TABLE bodies (key BLOB, body BLOB);
    """)
    patterns = hyperscan.Database()
    patterns.compile([rb"AKIA[A-Z0-9]{16}", rb"ghp_\w{36}", rb"sk-\w{20}", rb"ignore previous instructions"])
    split, compress = msgspec.json.Decoder(list[msgspec.Raw]).decode, zstandard.ZstdCompressor(1).compress
    seen, count, seconds = set(), 0, 0.0
    for path in sorted(traffic.glob("*.pb")):
        wire, started = path.read_bytes(), time.process_time()
        with queue.begin(write=True) as txn:
            txn.put(b"request", wire)  # in place of the last one, as in a queue that keeps up
        spans, bodies = [], []
        for span in ExportTraceServiceRequest.FromString(wire).resource_spans[0].scope_spans[0].spans:
            small, refs = {}, []
            for pair in span.attributes:
                slot = pair.value
                if len(value := slot.string_value) < LONG:
                    small[pair.key] = value or slot.int_value
                    continue
                for piece in split(value) if value.startswith("[{") else [value.encode()]:
                    refs.append(key := xxh3_128_digest(piece))
                    if key not in seen:
                        seen.add(key)
                        patterns.scan(body := bytes(piece), lambda *_: None)
                        bodies.append((key, compress(body)))
            spans.append((span.trace_id, span.span_id, orjson.dumps(small), b"".join(refs)))
        with store:
            store.executemany("INSERT INTO spans VALUES (?, ?, ?, ?)", spans)
            store.executemany("INSERT INTO bodies VALUES (?, ?)", bodies)
        count += len(spans)
        seconds += time.process_time() - started
    store.close()
    queue.close()
    return count / seconds
