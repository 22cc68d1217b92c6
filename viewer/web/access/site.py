"""The addresses at which browsers reach the server, and the checks that keep other sites out."""

from ipaddress import ip_address
from urllib.parse import unquote, urlsplit

from aiohttp import web
from yarl import URL

from capybara_collector.viewer.web.routes import RequestError


class Site:
    """The name that the server listens on, and the public URL of any proxy in front of it."""

    def __init__(self, listening_on: str, url: URL | None = None) -> None:
        self._names = {"localhost", listening_on.lower(), url and url.raw_host}
        self._origin = url and str(url.origin())
        self.prefix = url.raw_path.rstrip("/") if url else ""

    def path_of(self, request: web.BaseRequest) -> list[str]:
        """The unquoted pieces of the path after the prefix, which a proxy may have removed already."""
        path, prefix = _pieces(request.rel_url.raw_path), _pieces(self.prefix)
        return path[len(prefix) :] if path[: len(prefix)] == prefix else path

    def is_known_host(self, request: web.BaseRequest) -> bool:
        """Check the Host header against DNS rebinding. An IP address is always safe, as no other site can own it."""
        try:
            host = urlsplit(f"//{request.headers.get('Host', '')}").hostname or ""
            return bool(host) and (host in self._names or bool(ip_address(host)))
        except ValueError:
            return False

    def refuse_other_sites(self, request: web.BaseRequest) -> None:
        """Browsers send Sec-Fetch-Site only over HTTPS or to loopback, and Origin with every write."""
        if relation := request.headers.get("Sec-Fetch-Site"):
            is_ours = relation in ("same-origin", "none")
        else:
            origin, host = request.headers.get("Origin"), request.headers.get("Host", "").lower()
            is_ours = origin is None or origin in (self._origin, f"http://{host}", f"https://{host}")
        if not is_ours:
            raise RequestError(403, "other sites are not answered. Behind a proxy, give `serve` its address with --url")


def _pieces(path: str) -> list[str]:
    # Split before unquoting: a run's own id may have a slash.
    return [unquote(piece) for piece in path.split("/") if piece]
