"""Tells who made a request."""

from collections.abc import Sequence
from ipaddress import IPv4Network, IPv6Network, ip_address
from typing import NamedTuple

from aiohttp import web

from capybara_collector.viewer.web.access.tokens import Tokens, user_name
from capybara_collector.viewer.web.routes import RequestError

Network = IPv4Network | IPv6Network

LOOPBACK = (IPv4Network("127.0.0.0/8"), IPv6Network("::1"))


class Proxy(NamedTuple):
    """A proxy that signs users in, and names them in a header."""

    header: str
    networks: Sequence[Network]  # where it connects from

    def is_sender_of(self, request: web.BaseRequest) -> bool:
        """Only the connection's own address counts: anyone can write X-Forwarded-For."""
        return bool(request.remote) and any(ip_address(str(request.remote)) in each for each in self.networks)


class Login(NamedTuple):
    """The ways to sign in. With none, everybody is let in."""

    tokens: Tokens | None = None
    proxy: Proxy | None = None

    @property
    def is_required(self) -> bool:
        return bool(self.tokens or self.proxy)

    def user(self, request: web.BaseRequest, is_known_host: bool) -> str:
        """The user's name, or nothing if they have none. Raises RequestError if they are not let in.

        A site that points its own name at this server can send any header, but has no token or cookie. So only those
        count under a host name that is not known.
        """
        if is_known_host and (name := self._named_by_proxy(request)):
            return name
        if self.tokens and (owner := _holder(self.tokens, request)) is not None:
            return owner
        if not (is_known_host or self.tokens):
            raise RequestError(403, "this host name is not known: give `serve` the address that you use, with --url")
        if self.is_required:
            raise RequestError(401, self._what_is_missing(request))
        return ""

    def _named_by_proxy(self, request: web.BaseRequest) -> str:
        if not (self.proxy and self.proxy.is_sender_of(request)):
            return ""
        names = request.headers.getall(self.proxy.header, [""])
        if len(names) > 1:
            raise RequestError(400, f"the proxy must replace {self.proxy.header}, not add a second")
        return user_name(names[0])

    def _what_is_missing(self, request: web.BaseRequest) -> str:
        if self.tokens or not self.proxy:
            return "sign in, or send a token as `Authorization: Bearer TOKEN`"
        if self.proxy.is_sender_of(request):
            return f"sign in at the proxy, which must name you in {self.proxy.header}"
        return f"go through the proxy: this request came from {request.remote}, which is no --trusted-proxy"


def cookie_name(request: web.BaseRequest) -> str:
    """The sign-in cookie's name. It differs by port, since a browser sends a host's cookies to all of its ports."""
    port = request.headers.get("Host", "").rpartition(":")[2]
    return f"capybara-{port}" if port.isascii() and port.isdecimal() else "capybara"


def _holder(tokens: Tokens, request: web.BaseRequest) -> str | None:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "bearer" and (owner := tokens.owner(given)) is not None:
        return owner
    return tokens.signed_in(request.cookies.get(cookie_name(request), ""))
