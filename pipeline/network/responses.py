"""Tells a receiver's own 2xx answer from that of a login page, proxy or portal in front of it."""

import re
from typing import Any

import aiohttp

from capybara_collector.pipeline.jsontext import loads

MAX_RESPONSE_BYTES = 4 * 2**20

_HTML = re.compile(r"<(!doctype\s+html|html|head|body|title|meta|script|form|i?frame|div|input|h1|p)[\s/>]", re.I)
_SIGN_IN = re.compile(
    r"(?<![a-z])(?i:(log|sign)[ _-]?(in|on)|sso|redirect)(?![a-z])"
    r"|(?i:unauth|not auth|forbidden|access denied|authenticat\w+ required|session.{0,5}expired)"
)
_SHORT = 300  # characters: a longer text may be our own message, echoed


async def read_response(response: aiohttp.ClientResponse) -> bytes:
    answer = bytearray()
    while len(answer) < MAX_RESPONSE_BYTES and (chunk := await response.content.readany()):
        answer += chunk
    return bytes(answer)


def detect_refusal(response: aiohttp.ClientResponse, answer: bytes) -> str | None:
    """What shows that the request was not taken, in words that quote nothing. Any receiver may be judged by it."""
    if "Refresh" in response.headers or "WWW-Authenticate" in response.headers:
        return "a redirect or a request to sign in"
    # The words looked for are ASCII, and without its zeros so is UTF-16.
    text = answer.decode("ascii", errors="ignore").replace("\0", "").strip()
    try:
        value = loads(text)
    except ValueError:
        if _HTML.search(text) or (response.content_type == "text/html" and len(text) > _SHORT):
            return "a web page"
        value = text
    return "an error or a request to sign in" if _reports_failure(value) else None


def _reports_failure(value: Any) -> bool:
    if isinstance(value, str):
        return len(value) <= _SHORT and _SIGN_IN.search(value) is not None
    if not isinstance(value, dict):
        return value is False
    return (
        bool(value.get("error") or value.get("errors"))
        or any(value.get(key) is False for key in ("ok", "success", "authenticated"))
        or any(str(value.get(key)).lower() in ("error", "fail", "failed", "401", "403") for key in ("status", "code"))
        or any(_reports_failure(value.get(key)) for key in ("message", "detail", "status"))
        or any(member and _SIGN_IN.search(key) for key, member in value.items())
    )
