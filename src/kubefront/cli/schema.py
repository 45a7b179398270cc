"""`kubefront schema`."""


def schema() -> None:
    """Print the configuration's JSON Schema, for editors."""
    from kubefront.config.schema import json_schema_text

    print(json_schema_text(), end="")
