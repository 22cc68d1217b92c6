"""The store's tables and views. docs/store.md describes them."""

APPLICATION_ID = 0x43505942  # CPYB

# What `summary` works out for a run. Readers keep a temporary twin of these columns for runs that are stale.
SUMMARY_COLUMNS = """
    is_agent INTEGER NOT NULL DEFAULT 0,
    label TEXT NOT NULL DEFAULT '',
    status TEXT NOT NULL DEFAULT 'open',
    start_ns BIGINT NOT NULL DEFAULT 0,
    end_ns BIGINT NOT NULL DEFAULT 0,
    service TEXT NOT NULL DEFAULT '',
    version TEXT NOT NULL DEFAULT '',
    session TEXT NOT NULL DEFAULT '',
    user_id TEXT NOT NULL DEFAULT '',
    project TEXT NOT NULL DEFAULT '',
    model TEXT NOT NULL DEFAULT '',
    models TEXT NOT NULL DEFAULT '',
    spans INTEGER NOT NULL DEFAULT 0,
    failed_spans INTEGER NOT NULL DEFAULT 0,
    llm_calls INTEGER NOT NULL DEFAULT 0,
    tool_calls INTEGER NOT NULL DEFAULT 0,
    retrievals INTEGER NOT NULL DEFAULT 0,
    tokens_in BIGINT NOT NULL DEFAULT 0,
    tokens_cache_read BIGINT NOT NULL DEFAULT 0,
    tokens_cache_write BIGINT NOT NULL DEFAULT 0,
    tokens_out BIGINT NOT NULL DEFAULT 0,
    cost_usd DOUBLE PRECISION,
    priced_usd DOUBLE PRECISION DEFAULT 0,
    unpriced_calls INTEGER NOT NULL DEFAULT 0
"""

_TABLES = f"""
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);

CREATE TABLE runs (
    id INTEGER PRIMARY KEY,
    trace TEXT NOT NULL UNIQUE,
    own_id TEXT NOT NULL,
    source TEXT NOT NULL,
    due_ms BIGINT, -- set while the summary is stale: when to work it out again
    {SUMMARY_COLUMNS}
);
CREATE INDEX runs_by_own_id ON runs (own_id) WHERE own_id <> '';
CREATE INDEX runs_by_start ON runs (start_ns);
CREATE INDEX runs_by_end ON runs (end_ns);
CREATE INDEX stale_runs ON runs (due_ms) WHERE due_ms IS NOT NULL;

CREATE TABLE spans (
    run BIGINT NOT NULL,
    span TEXT NOT NULL,
    event BIGINT NOT NULL, -- 0 for the span itself, else it tells the span's log events apart
    end_ns BIGINT NOT NULL,
    tokens BIGINT NOT NULL, -- as reported, for precedence only: sum over calls instead
    digest BIGINT NOT NULL,
    start_ns BIGINT NOT NULL,
    parent TEXT NOT NULL,
    own_id TEXT NOT NULL,
    name TEXT NOT NULL,
    kind TEXT NOT NULL,
    failed INTEGER NOT NULL,
    service TEXT NOT NULL,
    scope TEXT NOT NULL,
    resource BIGINT NOT NULL, -- a body
    outline BLOB NOT NULL, -- the whole Step
    attributes TEXT NOT NULL, -- JSON, less what is in detail
    detail BLOB NOT NULL,
    PRIMARY KEY (run, span, event)
);

CREATE TABLE calls (
    run BIGINT NOT NULL,
    position INTEGER NOT NULL,
    kind TEXT NOT NULL,
    span TEXT NOT NULL,
    name TEXT NOT NULL, -- of the model or tool
    start_ns BIGINT NOT NULL,
    end_ns BIGINT NOT NULL,
    failed INTEGER NOT NULL,
    stand_in INTEGER NOT NULL,
    billed INTEGER NOT NULL DEFAULT 0,
    by_subagent INTEGER NOT NULL DEFAULT 0,
    provider TEXT NOT NULL DEFAULT '',
    tokens_in BIGINT NOT NULL DEFAULT 0,
    tokens_cache_read BIGINT NOT NULL DEFAULT 0,
    tokens_cache_write BIGINT NOT NULL DEFAULT 0,
    tokens_out BIGINT NOT NULL DEFAULT 0,
    cost_usd DOUBLE PRECISION,
    input_usd DOUBLE PRECISION,
    cache_read_usd DOUBLE PRECISION,
    cache_write_usd DOUBLE PRECISION,
    PRIMARY KEY (run, position)
) WITHOUT ROWID;

CREATE TABLE spending (
    run BIGINT NOT NULL,
    model TEXT NOT NULL,
    slot BIGINT NOT NULL, -- the quarter of an hour in which the calls started
    by_subagent INTEGER NOT NULL,
    calls INTEGER NOT NULL,
    unpriced_calls INTEGER NOT NULL,
    tokens_in BIGINT NOT NULL,
    tokens_cache_read BIGINT NOT NULL,
    tokens_cache_write BIGINT NOT NULL,
    tokens_out BIGINT NOT NULL,
    priced_usd DOUBLE PRECISION,
    input_usd DOUBLE PRECISION,
    cache_read_usd DOUBLE PRECISION,
    cache_write_usd DOUBLE PRECISION,
    output_usd DOUBLE PRECISION,
    PRIMARY KEY (run, model, slot, by_subagent)
) WITHOUT ROWID;

CREATE TABLE bodies (id INTEGER PRIMARY KEY, key BLOB NOT NULL, role TEXT NOT NULL, signals BLOB, text BLOB);

CREATE TABLE body_keys (prefix BLOB NOT NULL, body BIGINT NOT NULL, PRIMARY KEY (prefix, body)) WITHOUT ROWID;

CREATE TABLE body_runs (body BIGINT NOT NULL, run BIGINT NOT NULL, PRIMARY KEY (body, run)) WITHOUT ROWID;
CREATE INDEX bodies_by_run ON body_runs (run);

CREATE TABLE findings (
    run BIGINT NOT NULL,
    id TEXT NOT NULL,
    revision BIGINT NOT NULL,
    withdrawn INTEGER NOT NULL,
    time_ns BIGINT NOT NULL,
    severity TEXT NOT NULL,
    summary TEXT NOT NULL,
    evidence TEXT NOT NULL, -- span ids, with spaces between
    span TEXT NOT NULL,
    type TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    service TEXT NOT NULL,
    version TEXT NOT NULL,
    tool TEXT NOT NULL,
    rule TEXT NOT NULL,
    PRIMARY KEY (run, id)
);
CREATE INDEX findings_by_time ON findings (time_ns);
CREATE INDEX findings_by_problem ON findings (fingerprint, time_ns);

CREATE TABLE mutes (
    fingerprint TEXT PRIMARY KEY,
    reason TEXT NOT NULL,
    since_ns BIGINT NOT NULL,
    until_ns BIGINT -- NULL for good
);
"""

_RUN_ID = "COALESCE(NULLIF(r.own_id, ''), r.trace)"

_VIEWS = f"""
CREATE VIEW v_runs AS
SELECT {_RUN_ID} AS run, trace AS trace_id, source, label, status, start_ns, (end_ns - start_ns) / 1e6 AS duration_ms,
    service, version, session, user_id, project, model, spans, failed_spans, llm_calls, tool_calls, retrievals,
    tokens_in, tokens_cache_read, tokens_cache_write, tokens_out, cost_usd, priced_usd, unpriced_calls,
    is_agent, CASE WHEN due_ms IS NULL THEN 0 ELSE 1 END AS stale
FROM runs r;

CREATE VIEW v_spans AS
SELECT {_RUN_ID} AS run, s.span AS span_id, s.parent AS parent_id, s.own_id, s.name, s.kind, s.start_ns,
    (s.end_ns - s.start_ns) / 1e6 AS duration_ms, s.failed, s.service, s.scope, s.attributes
FROM spans s JOIN runs r ON r.id = s.run WHERE s.event = 0;

CREATE VIEW v_model_calls AS
SELECT {_RUN_ID} AS run, c.span AS span_id, c.kind, r.service, r.project, c.name AS model, c.provider, c.start_ns,
    (c.end_ns - c.start_ns) / 1e6 AS duration_ms, c.failed, c.billed, c.tokens_in, c.tokens_cache_read,
    c.tokens_cache_write, c.tokens_out, c.cost_usd, c.cache_read_usd, c.cache_write_usd
FROM calls c JOIN runs r ON r.id = c.run WHERE c.kind = 'llm' OR c.billed = 1;

CREATE VIEW v_tool_calls AS
SELECT {_RUN_ID} AS run, c.span AS span_id, c.position, r.service, c.name AS tool, c.start_ns,
    (c.end_ns - c.start_ns) / 1e6 AS duration_ms, c.failed, c.stand_in
FROM calls c JOIN runs r ON r.id = c.run WHERE c.kind = 'tool' AND c.billed = 0;

CREATE VIEW v_findings AS
SELECT {_RUN_ID} AS run, f.span AS span_id, f.type, f.severity, f.summary, f.fingerprint, f.time_ns, f.service,
    f.version, f.tool, f.rule
FROM findings f JOIN runs r ON r.id = f.run WHERE f.withdrawn = 0;
"""

# Script n takes a store from version n to n + 1. A statement ends with a semicolon at the end of a line.
MIGRATIONS = (_TABLES + _VIEWS,)
VERSION = len(MIGRATIONS)
