"""Runs an untrusted query on PostgreSQL.

A read-only transaction is not enough: it lets a privileged user read files, end sessions and query other schemas. So
every name in the query is checked first, and the syntax that could hide a name is refused.
"""

import re
from typing import Any

import psycopg

from capybara_collector.store.database import ONLY_SELECT, QueryInterruptedError, QueryLimits, Row, StoreError
from capybara_collector.store.postgres.session import SCHEMA, Connection

_LETTER = r"A-Za-z_\x80-\U0010ffff"
_TOKEN = re.compile(rf"""--[^\r\n]*|'(?:[^']|'')*'|"(?:[^"]|"")*"|[{_LETTER}][{_LETTER}0-9]*|/\*|\S""")
_UNCLEAR = ("/*", "$", "'", '"')
# Functions are allowed if they are built in and depend on their arguments alone. These also read only the clock, the
# time zone or the locale.
_HARMLESS = re.compile(
    r"now|age|date|time|timestamp|timestamptz|timezone|extract|date_(part|trunc|bin)|to_(char|date|number|timestamp)"
    r"|make_timestamptz|concat(_ws)?|format|length|numeric|random|generate_series|array_to_string|(to_|row_to_)?jsonb?"
    r"|jsonb?_(build_array|build_object|agg|object_agg)"
)
_FORBIDDEN = f"""
    SELECT proname FROM pg_proc WHERE proname = ANY($1::name[]) AND (
        pronamespace = 'pg_catalog'::regnamespace AND provolatile <> 'i' OR pronamespace = '{SCHEMA}'::regnamespace)
    UNION ALL SELECT relname FROM pg_class WHERE relname = ANY($2::name[]) AND relnamespace = 'pg_catalog'::regnamespace
    UNION ALL SELECT nspname FROM pg_namespace WHERE nspname = ANY($3::name[]) AND nspname <> '{SCHEMA}'
"""
_NUMBERS = (20, 21, 23, 700, 701, 1700)  # the ids of the numeric types


def query_untrusted(db: Connection, query: str, limits: QueryLimits) -> tuple[list[str], list[Row]]:
    """Implements `Database.query_untrusted`. As a subquery, the query can only be a SELECT."""
    query, tokens = _tokens(query)
    try:
        db.execute("BEGIN READ ONLY")
        db.execute(f"SET LOCAL statement_timeout = {limits.seconds * 1000}; SET LOCAL standard_conforming_strings = on")
        _check_names(db, tokens)
        columns = db.execute(f"SELECT * FROM ({query}\n) q LIMIT 0").description or []
        names = limits.checked_columns([column.name for column in columns])
        aliases = [f"c{position}" for position in range(len(names))]
        values = ", ".join(f"left({alias}::text, {limits.characters})" for alias in aliases)
        rows = db.execute(f"SELECT {values} FROM ({query}\n) q({', '.join(aliases)}) LIMIT {limits.rows}").fetchall()
    except psycopg.errors.QueryCanceled:
        raise QueryInterruptedError from None
    except psycopg.Error as error:
        raise StoreError(error.diag.message_primary or "the connection failed") from None
    return names, [[_typed(value, each.type_code) for value, each in zip(row, columns, strict=True)] for row in rows]


def _tokens(query: str) -> tuple[str, list[str]]:
    """Return the query without a final semicolon, and its tokens without comments."""
    found = [token for token in _TOKEN.finditer(query) if not token[0].startswith("--")]
    if found and found[-1][0] == ";":
        query = query[: found.pop().start()]
    depth = 0
    for token in found:
        has_escapes = token[0][0] in "'\"" and query[token.start() - 1 : token.start()] in ("e", "E", "&")
        if has_escapes or token[0] in _UNCLEAR:
            raise StoreError("use plain, closed quotes and -- comments, not E'', U&, $$ or /* */")
        depth += (token[0] == "(") - (token[0] == ")")
        if depth < 0 or token[0] == ";":
            raise StoreError(ONLY_SELECT)
    if not found or found[0][0].lower() not in ("select", "with", "values", "table", "("):
        raise StoreError(ONLY_SELECT)
    return query, [token[0] for token in found]


def _check_names(db: Connection, tokens: list[str]) -> None:
    """Refuse system tables, other schemas, and functions that reach outside the query."""
    functions, tables, schemas = [], [], []
    for before, token, after in zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False):
        name = token[1:-1].replace('""', '"') if token[0] == '"' else token.encode().lower().decode()
        tables.append(name)
        if after == ".":
            schemas.append(name)
        # `(value).name` is a call too. `version` is also a column of the views.
        is_call = after == "(" or (before == "." and name != "version")
        if is_call and not _HARMLESS.fullmatch(name):
            functions.append(name)
    if row := db.execute(_FORBIDDEN, [functions, tables, schemas]).fetchone():
        raise StoreError(f"{row[0]} is not allowed, since it reaches outside the store")


def _typed(text: str | None, type_id: int) -> Any:
    if text is None or type_id not in _NUMBERS:
        return text
    return int(text) if text.removeprefix("-").isdigit() else float(text)
