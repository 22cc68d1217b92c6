"""The references are what the code says, and links lead somewhere."""

import re
from functools import cache
from urllib.parse import unquote

import pytest
import typer
from markdown_it import MarkdownIt

from capybara_collector.pipeline.settings import Duration, Settings
from docs import generate
from docs.generate import commands
from docs.generate.keys import Tables
from docs.generate.markdown import COMMAND, UndescribedError, anchor
from tests.support.process import ROOT


def test_generated_files_are_up_to_date():
    stale = [str(path.relative_to(ROOT)) for path, text in generate.generated().items() if path.read_text() != text]
    assert not stale, f"run `{COMMAND}`"


def test_no_page_lists_keys_by_hand():
    by_hand = re.compile(r"^\|[^|]*[Kk]ey \| Default", re.MULTILINE)
    pages = [str(page.relative_to(ROOT)) for page in generate.pages() if by_hand.search(page.read_text())]
    assert not pages, "put the markers that docs/generate/keys.py describes in place of the table"


class Limits(Settings):
    wait: Duration = 90.0
    """How long | at most,
    over two lines."""


class Described(Settings):
    name: str
    """What it is called."""
    limits: dict[str, Limits] | None = None
    """By service."""


class Silent(Described):
    name: str = "inherits its meaning"
    size: int = 1


def test_a_table_gives_each_key_its_type_default_and_meaning():
    assert Tables({}, {}).of(Described, ROOT / "README.md").splitlines()[2:] == [
        "| `name` | text | required | What it is called. |",
        "| `limits` | mapping |  | By service. |",
        r"| `limits.NAME.wait` | duration | `90s` | How long \| at most, over two lines. |",
    ]


def test_a_key_must_be_described():
    with pytest.raises(UndescribedError, match=r"size of tests\.project\.test_docs:Silent"):
        Tables({}, {}).of(Silent, ROOT / "README.md")


@pytest.mark.parametrize(("summary", "silent"), [(None, "the command greet"), ("Greet.", "--loud of greet")])
def test_commands_and_options_must_be_described(monkeypatch, summary, silent):
    def greet(loud: bool = typer.Option(False, "--loud")): ...

    app = typer.Typer(help="A program.", add_completion=False)
    app.command(help=summary)(greet)
    monkeypatch.setattr(commands, "all_commands", lambda: typer.main.get_group(app))
    with pytest.raises(UndescribedError, match=silent):
        commands.reference()


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def anchors(page):
    titles = [tokens(page)[at + 1] for at, token in enumerate(tokens(page)) if token.type == "heading_open"]
    return {anchor("".join(part.content for part in title.children)) for title in titles}


def broken_links(page):
    parts = [part for token in tokens(page) for part in token.children or ()]
    for address in filter(None, (part.attrs.get("href") or part.attrs.get("src") for part in parts)):
        path, _, fragment = unquote(address).partition("#")
        target = page.parent / path if path else page
        if not re.match(r"\w+:", address) and not (target.exists() and (not fragment or fragment in anchors(target))):
            yield address


def test_relative_links_and_anchors_resolve():
    assert [f"{page.relative_to(ROOT)}: {each}" for page in generate.pages() for each in broken_links(page)] == []


def test_a_broken_link_is_noticed(tmp_path):
    (tmp_path / "b.md").write_text("# The `-db` option\n")
    (page := tmp_path / "a.md").write_text("[1](b.md#the--db-option) [2](b.md#gone) ![3](c.png) [4](https://x.invalid)")
    assert list(broken_links(page)) == ["b.md#gone", "c.png"]


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []
