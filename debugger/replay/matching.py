"""Compares a replayed program's request with a recorded one, by message content."""

from collections.abc import Callable, Container, Sequence
from copy import copy
from itertools import chain, groupby, islice

from msgspec import Struct
from msgspec.structs import replace

from capybara_collector.debugger.equivalence import same_arguments, same_result
from capybara_collector.debugger.match_pool import MatchPool
from capybara_collector.debugger.recording import PREVIEW, Part, Recording
from capybara_collector.debugger.replay.fresh_values import same_prompt

# Whether a text is another wording of a recorded result.
Rewording = Callable[[Part, str], bool]

_SPEAKERS = {"user": "user", "input": "user", "assistant": "model", "call": "model", "result": "tool"}
_NAMES = {"system": "the system prompt", "user": "a user message", "assistant": "an assistant message"}


class Difference(Struct, frozen=True):
    """The first place where a request differs from a recorded one."""

    what: str
    recorded: str | None  # None where that side has nothing
    given: str | None
    agreed: int = 0  # how many messages are alike


def difference(
    recorded: Sequence[Part], given: Sequence[Part], known: Container[str], rewords: Rewording
) -> Difference | None:
    """Return the first difference, or None if the requests match.

    Some sources record only a turn's new messages, so extra earlier messages are accepted if their texts are `known`.
    """
    old, new = _blocks(recorded), _blocks(given)
    skipped = len(new) - len(old) if old else len(new)
    if not old or (skipped > 0 and all(part.text in known for part in _up_to(given, skipped))):
        new = new[skipped:]
    for agreed, (was, now) in enumerate(zip(old, new, strict=False)):
        if found := _in_block(was, now, rewords):
            return Difference(found.what, found.recorded, found.given, agreed)
    if len(old) != len(new):
        shared = min(len(old), len(new))
        extra = (old[shared:] or new[shared:])[0][0]
        lacking = len(old) > shared
        return Difference(_name(extra), _shown(extra) if lacking else None, None if lacking else _shown(extra), shared)
    old_system, new_system = _joined(recorded, "system"), _joined(given, "system")
    if old_system and not same_prompt(old_system, new_system):  # Some sources leave it out.
        return Difference(_NAMES["system"], old_system, new_system or None, len(old))
    return None


def native_ids(recording: Recording) -> dict[str, bool]:
    """Return the ids of the calls that are not plain function calls, and whether the provider ran each."""
    ids: dict[str, bool] = {}
    for turn in recording.turns:
        for item in turn.native.items if turn.native else ():
            if item.get("type") not in ("function_call", "tool_use", "function"):
                is_hosted = "call_id" not in item and item.get("type") != "custom"
                ids |= {str(item[key]): is_hosted for key in ("id", "call_id") if item.get(key)}
        ids |= {part.call_id: True for part in turn.reply if part.hosted and part.call_id}
    return ids


def without_native_calls(
    recorded: Sequence[Part], given: Sequence[Part], ids: dict[str, bool]
) -> tuple[Sequence[Part], Sequence[Part]]:
    """Leave the calls of `native_ids` out of both requests, since each source records them its own way, if at all."""
    if not ids:
        return recorded, given
    results = {part.call_id for part in recorded if part.role == "result"}

    def is_kept(part: Part) -> bool:
        return part.call_id not in ids or (part.role == "result" and part.call_id in results and not ids[part.call_id])

    return list(filter(is_kept, recorded)), list(filter(is_kept, given))


def has_previews(recorded: Sequence[Part]) -> bool:
    """Whether the source wrote a placeholder where the request had a tool call or an image."""
    return any(part.role in ("user", "assistant") and PREVIEW.search(part.text) for part in recorded)


def prose_of(parts: Sequence[Part]) -> list[Part]:
    """Return the parts without tool calls, results and previews."""
    return [replace(part, text=PREVIEW.sub("", part.text)) for part in parts if part.role not in ("call", "result")]


def _speaker_turns(parts: Sequence[Part]) -> list[list[Part]]:
    """Group consecutive messages by speaker, since APIs and sources split a turn into messages differently."""
    said = (part for part in parts if part.role in _SPEAKERS and (part.text.strip() or part.role in ("call", "result")))
    return [list(block) for _, block in groupby(said, lambda part: _SPEAKERS[part.role])]


def _up_to(parts: Sequence[Part], blocks: int) -> list[Part]:
    return [part for block in _speaker_turns(parts)[:blocks] for part in block if part.role != "call"]


def _blocks(parts: Sequence[Part]) -> list[list[Part]]:
    blocks = []
    for block in _speaker_turns(parts):
        words = [part.text for part in block if part.role not in ("call", "result")]
        role = _SPEAKERS[block[0].role]
        prose = [Part("user" if role == "user" else "assistant", "\n".join(words))] if words else []
        blocks.append(prose + [part for part in block if part.role in ("call", "result")])
    return blocks


def _joined(parts: Sequence[Part], role: str) -> str:
    return "\n".join(dict.fromkeys(part.text for part in parts if part.role == role))


def _in_block(recorded: list[Part], given: list[Part], rewords: Rewording) -> Difference | None:
    """Compare one speaker's turn. Parallel tool calls may come in any order."""
    if recorded == given:
        return None
    left = MatchPool(map(copy, given), lambda part: (part.call_id, (part.text,)))  # copies, as a part may come twice
    for part in recorded:
        same_id = list(islice(left.candidates([part.call_id]), 1)) if part.call_id else []
        likely = chain(left.candidates([(part.text,)]), left)
        others = (each for each in likely if each.call_id == part.call_id) if same_id else likely
        match = next((each for each in chain(same_id, others) if _same(part, each, rewords)), None)
        if match is None:
            return Difference(_name(part), _shown(part), next(map(_shown, chain(same_id, left)), None))
        left.remove(match)
    return next((Difference(_name(extra), None, _shown(extra)) for extra in left), None)


def _same(recorded: Part, given: Part, rewords: Rewording) -> bool:
    if recorded.role != given.role:
        return False
    if recorded.role == "call":
        return recorded.name in ("", given.name) and same_arguments(recorded.text, given.text)
    if same_prompt(recorded.text, given.text):
        return True
    if recorded.role == "result":
        return same_result(recorded.text, given.text) or rewords(recorded, given.text)
    # Sources join a message's pieces with a space, a line break or nothing.
    return "".join(recorded.text.split()) == "".join(given.text.split())


def _name(part: Part) -> str:
    return _NAMES.get(part.role) or ("a tool call" if part.role == "call" else "a tool's result")


def _shown(part: Part) -> str:
    return f"{part.name}({part.text})" if part.role == "call" else part.text
