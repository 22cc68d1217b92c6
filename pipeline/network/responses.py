"""Detects a 2xx response that did not come from the real destination, but from a login page, proxy or portal."""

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
    """Read a response's body, stopping at about MAX_RESPONSE_BYTES."""
    body = bytearray()
    while len(body) < MAX_RESPONSE_BYTES and (chunk := await response.content.readany()):
        body += chunk
    return bytes(body)


def detect_refusal(response: aiohttp.ClientResponse, body: bytes) -> str | None:
    """Describe what shows that a 2xx response is really a refusal, or return None.

    The description never quotes the body, and the check suits any kind of destination.
    """
    if "Refresh" in response.headers or "WWW-Authenticate" in response.headers:
        return "a redirect or a request to sign in"
    # The words looked for are ASCII, and without its zeros so is UTF-16.
    text = body.decode("ascii", errors="ignore").replace("\0", "").strip()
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
