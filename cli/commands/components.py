"""`capybara components`: lists the installed pipeline components."""

import json
from typing import Any

from capybara_collector.cli.options import JsonOption
from capybara_collector.pipeline.batch import DataType
from capybara_collector.pipeline.config.descriptions import loaded, summary
from capybara_collector.pipeline.config.layout import GROUPS
from capybara_collector.pipeline.config.planning import canonical_name
from capybara_collector.pipeline.discovery import Group, installed


def components(as_json: JsonOption = False) -> None:
    """List the installed receivers, processors, exporters and extensions."""
    listing = {
        section: [_describe(section, name) for name in installed(section) if canonical_name(section, name) == name]
        for section in GROUPS
    }
    if as_json:
        print(json.dumps(listing, indent=2))
        return
    width = max(len(row["name"]) for rows in listing.values() for row in rows)
    for section, rows in listing.items():
        print(f"{section}:")
        for row in rows:
            print(f"  {row['name']:{width}}  {' '.join(row['data_types']):19}  {row['description']}")


def _describe(section: Group, name: str) -> dict[str, Any]:
    point, cls = installed(section)[name], loaded(section, name)
    return {
        "name": name,
        "description": summary(cls),
        "data_types": [each.value for each in DataType if each in getattr(cls, "data_types", ())],
        "aliases": [each for each in installed(section) if each != name and canonical_name(section, each) == name],
        "distribution": point.dist and point.dist.name,
    }
