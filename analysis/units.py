"""Formats durations and dollar amounts for people."""


def duration(ns: int) -> str:
    """Nanoseconds as text, such as `250ms` or `3m07s`."""
    seconds = round(ns / 1e9)
    if ns < 999_500_000:
        return f"{ns / 1e6:.0f}ms"
    if seconds < 60:
        return f"{ns / 1e9:.1f}s"
    if seconds < 3600:
        return f"{seconds // 60}m{seconds % 60:02}s"
    hours = seconds // 3600
    return f"{hours}h{seconds // 60 % 60:02}m" if hours < 48 else f"{hours // 24}d{hours % 24:02}h"


def dollars(usd: float) -> str:
    """An amount as text, with four decimals below one dollar."""
    return "<$0.0001" if 0 < usd < 0.00005 else f"${usd:.4f}" if 0 < usd < 1 else f"${usd:,.2f}"
