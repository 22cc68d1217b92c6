"""Unicode folding: maps accented, styled and look-alike letters to plain ones."""

import re
import unicodedata
from functools import lru_cache

_LOOKALIKES = dict(
    zip(
        "ΑΒΕΖΗΙΚΜΝΟΡΤΥΧ" + "αειικνορτυχ" + "авеікмнорстухѕјԁһӏԛԝ" + "ıɡɑոօս" + "ᴀʙᴄᴅᴇꜰɢʜɪᴊᴋʟᴍɴᴏᴘʀꜱᴛᴜᴠᴡʏᴢ" + "łđ",
        "abezhikmnoptyx" + "aeiikvoptux" + "abeikmhopctyxsjdhlqw" + "iganou" + "abcdefghijklmnoprstuvwyz" + "ld",
        strict=True,
    )
)
_PUNCTUATION = dict.fromkeys("“”„«»「」『』", '"') | dict.fromkeys("‘’", "'") | dict.fromkeys("。।", ". ")
_BLANK_LETTERS = "\u115f\u1160\u3164\uffa0"
# Here and in other patterns, the first character stands alone because `re` can then skip ahead to it.
_NOT_ASCII = re.compile(r"([^\x00-\x7f][^\x00-\x7f]{0,23})")

_LETTERS = b"abcdefghijklmnopqrstuvwxyz"
_KEPT = dict(zip(_LETTERS + _LETTERS.upper() + b"0123456789", _LETTERS * 2 + b"oi2eas6t89", strict=True))
# A byte table that lower-cases, turns punctuation into spaces and reads digits as letters. Offsets are unchanged.
WORDS_ONLY = bytes(byte if byte > 127 else _KEPT.get(byte, 32) for byte in range(256))


class _Folds(dict[int, str]):
    def __missing__(self, code: int) -> str:
        self[code] = folded = "".join(map(_fold_part, unicodedata.normalize("NFKD", chr(code))))
        return folded


def _fold_part(character: str) -> str:
    category = unicodedata.category(character)
    if character.isascii():
        return character
    if category in ("Mn", "Me", "Cf", "Cs") or character in _BLANK_LETTERS:
        return ""
    if category[0] in "PSZC":
        return _PUNCTUATION.get(character, " ")
    return _LOOKALIKES.get(character) or "".join(_LOOKALIKES.get(each, each) for each in character.casefold())


_FOLDS = _Folds()


@lru_cache(8192)
def _fold_run(run: str) -> str:
    if len(_FOLDS) > 50_000:
        _FOLDS.clear()
    return run.translate(_FOLDS)


def fold(text: str) -> str:
    """Remove accents and invisible characters, and replace wide, styled and look-alike letters with plain ones."""
    if text.isascii():
        return text
    pieces = _NOT_ASCII.split(text)
    pieces[1::2] = map(_fold_run, pieces[1::2])
    return "".join(pieces)
