"""The column `dimensions.attributes`: a line for each key, with a tab after the key and after each of its values."""

from collections.abc import Mapping, Sequence

from capybara_collector.analysis.dimensions import one_line, plain_key
from capybara_collector.store.database import Database


def encode(attributes: Mapping[str, Sequence[str]]) -> str:
    return "".join(["\n" + "\t".join((key, *values, "")) for key, values in attributes.items()]) + "\n"


def keys_in(encoded: str) -> list[str]:
    return [line.partition("\t")[0] for line in encoded.split("\n") if line]


def with_key(db: Database, table: str, key: str) -> tuple[str, list[str]]:
    """A query for the `run` and `listed` values of each run that has this key, and its parameters."""
    find, start = db.find_text, f"\n{plain_key(key)}\t"
    rest = f"SUBSTR(attributes, {find}(attributes, ?) + {len(start) - 1})"
    listed = f"SUBSTR({rest}, 1, {find}({rest}, '\n') - 1)"
    return f"SELECT run, {listed} AS listed FROM {table} WHERE {find}(attributes, ?) > 0", [start] * 3


def with_value(db: Database, table: str, key: str, value: str) -> tuple[str, list[str]]:
    """A query for the runs that have this value under this key, and its parameters."""
    find, wanted = db.find_text, f"\t{one_line(value)}\t"
    # Looking for the value anywhere first is much quicker than cutting out every run's line.
    query, values = with_key(db, table, key)
    likely = f"{query} AND {find}(attributes, ?) > 0"
    return f"SELECT run FROM ({likely}) keyed WHERE {find}(listed, ?) > 0", [*values, wanted, wanted]


def values_in(listed: str) -> list[str]:
    return listed.split("\t")[1:-1]
