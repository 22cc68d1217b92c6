"""Fills stores for tests, through `normalise` and the real writer."""

import os
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

import psycopg

from capybara_collector.pipeline.model import Finding
from capybara_collector.pipeline.storage.location import Dsn
from capybara_collector.store.location import spelled
from capybara_collector.store.opening import open_database
from capybara_collector.store.write.batch import WriteBatch
from capybara_collector.store.write.writer import Writer
from tests.support.harness import pass_through
from tests.support.otlp import EPOCH, span_id, trace_id

PRICED = {"normalise": {}, "price": {}}


def views_of(folder, *requests, processors=PRICED):
    return pass_through(folder, requests, processors).views


def store_in(folder):
    """The store that commands use in that folder: a file, unless the `database` fixture has chosen PostgreSQL."""
    return Dsn(url) if (url := os.environ.get("CAPYBARA_DB")) else folder / "capybara.db"


def exporter_of(store, **settings):
    name, key = ("sqlite", "path") if isinstance(store, Path) else ("postgres", "dsn")
    return {name: {key: spelled(store), **settings}}


@contextmanager
def writing(store):
    with closing(open_database(store, write=True)) as db:
        yield Writer(db)


def write(store, views=(), findings=(), source="otlp", refresh=True, scores=()):
    with writing(store) as writer:
        writer.write([WriteBatch.of(source, views, findings, scores=scores)])
        while refresh and writer.refresh(everything=True):
            pass
        if refresh:
            writer.db.index_words()


def fill(folder, *requests, processors=PRICED, **options):
    write(store := store_in(folder), views_of(folder, *requests, processors=processors), **options)
    return store


def finding(span="answer", trace="t", type="improvised", summary="answered after get_price failed", **fields):
    return Finding(trace_id(trace).hex(), span_id(span).hex(), type, "warning", summary, EPOCH, **fields)


def sql(store, query):
    """Run a query on a plain database connection, as a user would, and return its rows."""
    if isinstance(store, Path):
        with closing(sqlite3.connect(store, isolation_level=None)) as db:
            return db.execute(query).fetchall()
    with psycopg.connect(store.secret, options="-c search_path=capybara") as db:
        cursor = db.execute(query)
        return cursor.fetchall() if cursor.description else []
