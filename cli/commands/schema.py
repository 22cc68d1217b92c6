"""`capybara schema`: prints the configuration's JSON Schema."""

import json

from capybara_collector.pipeline.config.schema import json_schema


def schema() -> None:
    """Print a JSON Schema of the configuration file, for editors.

    It covers every component that is installed, third parties' too.
    """
    print(json.dumps(json_schema(), indent=2))
