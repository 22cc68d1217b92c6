"""Credentials that have no name, and are known by their place in a URL, a command or a statement."""

import re
from collections.abc import Callable, Iterator

from .escapes import Unescaped
from .literals import bare, quoted
from .names import Name, Needs
from .rules import Match, Rule
from .values import JUDGED, is_credential, is_mixed, is_placeholder, is_random

_PASSWORD = Name("password", Needs.ANYTHING)
# Between two arguments, on a command line or in a list of strings.
_GAP = r"""(?:[ \t]{1,8}|["'],\s{0,40})"""
_ARGUMENTS = r"(?:[^\n|;&]|\n(?<=[,\\]\n)|\n(?= )){0,400}?"


def _inside(kind: str, pattern: str, candidate: str, check: Callable[[str], object] = bool) -> Rule:
    """The first group of `pattern` is the credential."""

    def find(plain: Unescaped) -> Iterator[Match]:
        for match in re.finditer(pattern, plain.text, re.ASCII):
            if not is_placeholder(match[1]) and check(match[1][:JUDGED]):
                yield Match(*match.span(1), kind)

    return Rule(find, (candidate,))


def _after(pattern: str, candidate: str) -> Rule:
    """The string or word that follows `pattern` is a password."""

    def find(plain: Unescaped) -> Iterator[Match]:
        text, done = plain.text, 0
        for match in re.finditer(pattern, text, re.ASCII):
            if (at := match.end()) < done:
                continue
            inside = quoted(plain, at)
            start, end = inside or bare(text, at, JUDGED)
            if not text.startswith(("-", '"', "'"), start) and is_credential(_PASSWORD, text[start:end]):
                start, done = inside or bare(text, at)
                yield Match(start, done, "password")

    return Rule(find, (candidate,))


def _command(programs: str, option: str) -> str:
    """The candidate for an option later in the same command. In protobuf, a line feed starts each argument."""
    return rf"""(?:{programs})(?:[ \\"'](?:[^|;&\n]|\n )*|\n[^|;&]*[\x02-\x7f]){option}"""


def _option(programs: str, flag: str, joined: str = f"(?:{_GAP}|=)?") -> Rule:
    """A short option that takes a password in these programs, and means something else in others."""
    return _after(rf"""(?:{programs})(?=[ "']){_ARGUMENTS}[ "']-{flag}{joined}""", _command(programs, f"-{flag}"))


_CURL_USER = _command("curl", r"(?:-u|-U|-[sSkLfvi]+u|-user)[^a-z-]") + "|" + _command("curl", r" -u\w+:")

PLACES = (
    # A URL's user and password, or a token in place of both.
    _inside(
        "password",
        r"""://[^\s:/?#"'{}\[\]\\]{0,128}:((?!\d{1,5}[/?#])(?:[^\s/"]{1,256}|[^\s@"]{1,256}))@(?=[\w\[])""",
        r"""://[^\s:/"]*:[^\s"]+@""",
    ),
    _inside("token", r"://([\w.~%-]{16,256})(?::|:x-oauth-basic)?@(?=\w)", r"://[\w.~%-]{16}[\w.~%:-]*@", is_random),
    _inside("password", r"""\w:([^\s:"']{1,128})@(?:tcp|unix)\(""", r"@(?:tcp|unix)\("),  # Go's MySQL driver
    _inside(
        "password", r"""(?:jdbc:oracle:\w{1,8}:|sqlplus (?:-\w )?)\w{1,64}/([^\s@"']{1,128})""", "jdbc:oracle|sqlplus "
    ),
    _inside("password", r""":5432:[\w*-]{1,64}:[\w*.-]{1,64}:([^\s"']+)""", r":5432:[\w*-]+:"),  # .pgpass
    _inside("token", r"discord(?:app)?\.com/api/webhooks/\d{1,24}/([\w-]{30,})", r"\.com/api/webhooks/"),
    _inside("token", r"api\.telegram\.org/(?:file/)?bot(\d{1,16}:[\w-]{30,})", r"api\.telegram\.org/"),
    _inside("authorization", r"[Bb]earer ([\w.~+/=-]{20,})", r"[Bb]earer [\w.~+/=-]{16}", is_mixed),
    # Command lines.
    _inside(
        "password",
        rf"""curl(?=[ "']){_ARGUMENTS}[ "'](?:-[a-zA-Z]{{0,4}}[uU]|--(?:proxy-)?user)(?:{_GAP}|=)?["']?"""
        r"""[^\s:"'-][^\s:"']{0,128}:(?!//)([^\s"']+)""",
        _CURL_USER,
    ),
    _inside(
        "token",
        rf"""curl(?=[ "']){_ARGUMENTS}[ "'](?:-u|--user){_GAP}["']?([\w-]{{16,256}}):(?![^\s"'])""",
        _CURL_USER,
        is_random,
    ),
    _inside(
        "cookie",
        rf"""curl(?=[ "']){_ARGUMENTS} -b ["']?[\w.-]{{1,80}}=((?:[^\s"']|(?<=;) )+)""",
        _command("curl", "-b "),
    ),
    _option(r"mysql(?:dump|admin|sh|import)?|mariadb(?:-dump)?|unrar", "p", joined=r"""(?!["'],|\s)"""),
    _option(r"(?:docker|podman|az|oc|cf|registry)\W{1,4}login|mongo(?:sh|dump|restore|export|import)|cqlsh", "p"),
    _option(r"sqlcmd|bcp|unzip|mosquitto_[ps]ub|ipmitool", "P"),
    _option(r"redis-cli|valkey-cli", "a"),
    _option(r"ldap(?:search|add|modify|delete|whoami)", "w"),
    _after(rf"""sshpass{_GAP}["']?-p(?:{_GAP})?""", "sshpass"),
    _after(r"-pass(?:in|out|word)? pass:", " pass:"),  # openssl
    _after(r"htpasswd -\w{0,4}b\w{0,4} \S{1,200} \S{1,64} ", "htpasswd -"),
    _after(r"ConvertTo-SecureString (?:-String )?", "ConvertTo-SecureString"),
    _after(
        r"echo (?:-n )?(?=\S{1,200} ?\| ?(?:sudo -S|(?:sudo )?chpasswd|[^\n|]{1,200}--password-stdin))",
        "sudo -S|chpasswd|--password-stdin",
    ),
    # SQL, and a user with a password in code.
    _after(
        r"""(?i:identified (?:with \w{1,40} )?by (?:password )?)(?=["'])|IDENTIFIED BY (?!PASSWORD|RANDOM)""",
        r"(?i:identified (?:with \w+ )?by )",
    ),
    _after(
        r"""(?:\bauth ?= ?[(\[]|Auth\(|Credentials?\(|\.login\(|basic_auth[=(]\(?)["'][^"'\n]{1,128}["'], ?(?=["'])""",
        r"""auth ?= ?[(\[]|[Aa]uth\(\\*["']|Credentials?\(\\*["']|\.login\(\\*["']""",
    ),
)
