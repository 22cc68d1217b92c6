"""Helpers for HTTP clients: choosing a proxy from the environment, and parsing Retry-After."""

import time
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from ipaddress import ip_address, ip_network
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

from yarl import URL

from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.network.listening import is_loopback


def proxy_for(url: URL) -> URL | None:
    """The proxy that the environment sets for a URL, or None.

    As in the Collector, loopback is always reached directly. aiohttp's own lookup is not used, as it also reads .netrc.
    """
    proxies, host = getproxies_environment(), url.host or ""
    if not (proxy := proxies.get(url.scheme)) or is_loopback(host):
        return None
    if proxy_bypass_environment(f"{host}:{url.port}", proxies) or _in_a_network(host, proxies.get("no", "")):
        return None
    with suppress(ValueError):
        found = URL(proxy if "://" in proxy else f"http://{proxy}")
        if found.scheme in ("http", "https") and found.host:
            return found
    raise CapybaraError(f"{url.scheme.upper()}_PROXY must be an http:// or https:// URL")


def _in_a_network(host: str, networks: str) -> bool:
    for network in networks.split(","):
        with suppress(ValueError):
            if ip_address(host) in ip_network(network.strip(), strict=False):
                return True
    return False


def retry_after(header: str) -> float | None:
    """Seconds, from a Retry-After header in either of its forms."""
    if header.isdecimal():
        return float(header)
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(header):
            return max(mktime_tz(date) - time.time(), 0)
    return None
