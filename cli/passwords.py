"""Masks the password in a misplaced connection string, so that an error message cannot quote it."""

import re

# Far looser than a parser would be: such a string is often mistyped as well.
_PAIR = re.compile(r"((?:^|[\s;?&=])\w*password\s*=).*", re.IGNORECASE | re.DOTALL)
_USER = re.compile(r"(?:://|postgres(?:ql)?:(?!//))[^:]*:", re.IGNORECASE)
_MASK = "***"


def without_password(word: str) -> str:
    shown = _PAIR.sub(rf"\1{_MASK}", word)
    if (user := _USER.search(shown)) and "@" in word[user.end() :]:
        _, at, place = shown[user.end() :].rpartition("@")
        return shown[: user.end()] + _MASK + (at and at + place)
    return shown
