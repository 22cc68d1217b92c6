"""CORS for OTLP/HTTP: refuses requests from web pages, except from the origins that `cors` allows."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from ipaddress import ip_address

from capybara_collector.receivers.otlp.settings import Cors

_ALWAYS_ALLOWED = ("accept", "accept-language", "content-language", "content-type")


def refusal_reason(headers: Mapping[str, str], cors: Cors, own_host: str) -> str | None:
    """Say why a request from a browser is refused, or return None to allow it.

    A browser names the page's origin in every POST, even to the page's own host. So that also stops a page that has
    pointed its own name at this address. The check of Host is for a browser that was made to leave the origin out.
    """
    if (origin := headers.get("Origin")) is not None:
        if any(fnmatchcase(origin.lower(), _pattern(each)) for each in cors.allowed_origins):
            return None
        return "it came from a web page whose origin is not in protocols.http.cors.allowed_origins"
    # Sec-Fetch-Mode would not do: Node's fetch sends that too.
    is_browser = "Sec-Fetch-Site" in headers or headers.get("User-Agent", "").startswith("Mozilla/")
    if is_browser and not _is_own(headers.get("Host", ""), own_host):
        return "it came from a browser, under a host name that is not this listener's"
    return None


def cors_headers(headers: Mapping[str, str], cors: Cors, preflight: bool) -> dict[str, str]:
    """The CORS response headers for a request from an allowed origin."""
    answer = {
        "Access-Control-Allow-Origin": headers["Origin"],
        "Access-Control-Allow-Credentials": "true",
        "Vary": "Origin",
    }
    if not preflight:
        return answer | {"Access-Control-Expose-Headers": ", ".join(["Retry-After", *cors.exposed_headers])}
    allowed = ", ".join([*_ALWAYS_ALLOWED, *(cors.allowed_headers or ["x-requested-with"])])
    if "*" in cors.allowed_headers:
        allowed = headers.get("Access-Control-Request-Headers", "")
    answer |= {"Access-Control-Allow-Methods": "POST", "Access-Control-Allow-Headers": allowed}
    return answer | ({"Access-Control-Max-Age": str(cors.max_age)} if cors.max_age else {})


def _pattern(origin: str) -> str:
    """Only `*` is special: the brackets of an IPv6 address are not."""
    return origin.lower().removesuffix("/").replace("[", "[[]").replace("?", "[?]")


def _is_own(host_header: str, own_host: str) -> bool:
    host = (host_header[1:].partition("]") if host_header.startswith("[") else host_header.partition(":"))[0].lower()
    try:
        ip_address(host)  # No DNS server has a say in where an address leads.
    except ValueError:
        return host in ("localhost", own_host.lower())
    return True
