"""Fills stores for tests, through `normalise` and the real writer."""

import sqlite3
from contextlib import closing

from capybara_collector.pipeline.model import Finding
from capybara_collector.store.writer import Delivery, Writer
from tests.harness import pass_through
from tests.otlp import EPOCH, span_id, trace_id

PRICED = {"normalise": {}, "price": {}}


def views_of(folder, *requests, processors=PRICED):
    return pass_through(folder, requests, processors).views


def write(path, views=(), findings=(), source="otlp", refresh=True):
    with closing(Writer(path)) as writer:
        writer.write([Delivery(source, views, findings)])
        while refresh and writer.refresh(everything=True):
            pass
        if refresh:
            writer.index_words()


def fill(folder, *requests, processors=PRICED, **options):
    path = folder / "capybara.db"
    write(path, views_of(folder, *requests, processors=processors), **options)
    return path


def finding(span="answer", trace="t", type="improvised", summary="answered after get_price failed", **fields):
    return Finding(trace_id(trace).hex(), span_id(span).hex(), type, "warning", summary, EPOCH, **fields)


def sql(path, query):
    with closing(sqlite3.connect(path)) as db:
        return db.execute(query).fetchall()
