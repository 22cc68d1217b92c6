"""Writes the references from the code: `uv run python -m docs.generate`."""

import json
from pathlib import Path

from capybara_collector.pipeline.config.schema import json_schema
from docs.generate import commands, components, copies, frameworks
from docs.generate.keys import Tables
from docs.generate.markdown import ROOT


def pages() -> list[Path]:
    """Every Markdown file of the project."""
    folders = [each for each in ROOT.iterdir() if each.name not in ("build", "dist") and not each.name.startswith(".")]
    found = [*ROOT.glob("*.md"), *(page for folder in folders for page in folder.rglob("*.md"))]
    return sorted(page for page in found if not {"node_modules", "site-packages"} & set(page.relative_to(ROOT).parts))


def generated() -> dict[Path, str]:
    """What each page, and the schema, should hold."""
    written = {page: page.read_text("utf-8") for page in pages() if page not in (components.PAGE, frameworks.PAGE)}
    tables = Tables(written, components.HOMES)
    return {page: copies.fill(tables.fill(page, text)) for page, text in written.items()} | {
        commands.PAGE: commands.reference(),
        components.PAGE: components.reference(tables),
        frameworks.PAGE: frameworks.reference(),
        ROOT / "configs/pipeline.schema.json": json.dumps(json_schema(), indent=2) + "\n",
    }
