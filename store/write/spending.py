"""Sums billed calls into rows of `spending`, so that a report on costs need not read every call."""

# Every time zone's midnight falls on a quarter of an hour.
SLOT_NS = 900 * 10**9

_TOKENS = ("tokens_in", "tokens_cache_read", "tokens_cache_write", "tokens_out")
_PARTS = ("input_usd", "cache_read_usd", "cache_write_usd")
_INPUT = f"({' + '.join(_PARTS)})"

SUMS = {
    "calls": "COUNT(NULLIF(kind, 'advisor'))",  # an advisor runs within a call
    "unpriced_calls": "COUNT(*) - COUNT(cost_usd)",
    **{name: f"SUM(CAST({name} AS DOUBLE PRECISION))" for name in _TOKENS},
    "priced_usd": "COALESCE(SUM(cost_usd), 0)",
    **{name: f"COALESCE(SUM({name}), 0)" for name in _PARTS},
    # A reported cost cannot be split where the model has no known rates.
    "output_usd": f"SUM(CASE WHEN {_INPUT} > 0 AND cost_usd > {_INPUT} THEN cost_usd - {_INPUT} ELSE 0 END)",
}


def summed(calls: str, condition: str) -> str:
    """A query that sums the billed calls which meet the condition into rows of `spending`."""
    return f"""
        SELECT run, name, start_ns / {SLOT_NS} AS slot, by_subagent, {", ".join(SUMS.values())}
        FROM {calls} WHERE billed = 1 AND {condition} GROUP BY run, name, slot, by_subagent
    """
