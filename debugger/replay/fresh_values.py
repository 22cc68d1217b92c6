"""Compares prompts that differ only in what a program fills in anew each time: the date, the time and random ids."""

import re
import time
from datetime import datetime, timedelta

from capybara_collector.debugger.equivalence import same_text

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_WEEKDAY = r"(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?"
_DAY = r"\d\d?(?:st|nd|rd|th|\.)?"
_TIME = r"\d\d?:\d\d(?::\d\d(?:[.,]\d{1,9})?)?(?:\s?[ap]\.?m\b)?(?:\s?(?:Z|UTC|GMT))?(?:[+-]\d\d:?\d\d)?"
_DATE = (
    r"\d{4}[-/.年]\d\d?[-/.月]\d\d?日?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
    rf"|{_MONTH} {{1,2}}{_DAY}(?:,? \d{{4}})?(?!\d)|{_DAY}[ -](?:of )?{_MONTH}(?:,?[ -]\d{{4}})?|{_MONTH} \d{{4}}"
)
_MOMENT = rf"(?:{_WEEKDAY},? )?(?:{_DATE})(?:(?:T|,? (?:at )?){_TIME}(?: \d{{4}}\b)?)?|{_TIME}|{_WEEKDAY}\b"
_VALUE = re.compile(
    rf"(?<![a-z0-9])(?:(?P<moment>{_MOMENT})|(?P<epoch>1\d{{9}}(?:\.\d{{1,9}}|\d{{3,9}})?\b)"
    r"|[a-z0-9_-]{16,128}|[0-9a-f]{6,15}(?![a-z0-9]))",
    re.IGNORECASE,
)
_SAYS_NOW = re.compile(
    r"(?:\b(?:today|now|current(?:ly)?|as of|it is|it's|timestamp|generated)\b|(?:^|[\n.(\[<]|\bthe)\s*(?:date|time)+)"
    r"[^\n.!?]{0,30}\Z",
    re.IGNORECASE,
)
_CUE_LENGTH = 60
_FEWEST_RANDOM_CHARACTERS = 4
_DAY_SECONDS = 86_400


def same_prompt(recorded: str, given: str) -> bool:
    """Return whether the texts are equivalent, once each fresh value in `given` is put back as it was recorded."""
    if same_text(recorded, given):
        return True
    old, new = list(_VALUE.finditer(recorded)), list(_VALUE.finditer(given))
    pairs = [*zip(old, new, strict=False)]
    if len(old) != len(new):  # A masked secret may hide a value, so they are paired from both ends.
        pairs = [*zip(reversed(old), reversed(new), strict=False), *pairs]
    restored = {now.start(): was[0] for was, now in pairs if was[0] != now[0] and _is_fresh(was, now)}
    return bool(restored) and same_text(recorded, _VALUE.sub(lambda now: restored.get(now.start(), now[0]), given))


def _is_fresh(was: re.Match[str], now: re.Match[str]) -> bool:
    if was.lastgroup == now.lastgroup and now.lastgroup:
        before = now.string[max(now.start() - _CUE_LENGTH, 0) : now.start()]
        is_present = abs(int(now[0][:10]) - time.time()) < _DAY_SECONDS if now["epoch"] else _is_present(now[0])
        return is_present or _SAYS_NOW.search(before) is not None
    # Unlike the next order number, a random id differs all over.
    changed = [a + b for a, b in zip(was[0], now[0], strict=False) if a != b]
    is_mixed = any(map(str.isalpha, "".join(changed))) and any(map(str.isdigit, was[0] + now[0]))
    return len(was[0]) == len(now[0]) and len(changed) >= _FEWEST_RANDOM_CHARACTERS and is_mixed


def _is_present(moment: str) -> bool:
    """Whether a date, weekday or time of day is the present one, here or in UTC."""
    here = datetime.now().astimezone()
    clocks = [here, here - (here.utcoffset() or timedelta())]
    clock = re.search(_TIME, moment, re.IGNORECASE)
    date = moment.replace(clock[0], " ").lower() if clock else moment.lower()
    numbers = {int(each) for each in re.findall(r"\d+", date)}
    if numbers:
        return any(
            (day.month in numbers or f"{day:%b}".lower() in date)
            and numbers <= {day.year, day.year % 100, day.month, day.day}
            for day in clocks
        )
    if clock:  # Time zones differ by multiples of a quarter of an hour.
        return (here.minute - int(clock[0].split(":")[1][:2])) % 15 <= 1
    return any(date.startswith(f"{day:%a}".lower()) for day in clocks)
