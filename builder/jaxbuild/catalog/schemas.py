"""JSON Schemas of the files that users write."""

from typing import Any

from jaxbuild.catalog.patches import PatchFile
from jaxbuild.catalog.recipes import Recipe


def schema_of(kind: str) -> dict[str, Any]:
    schema = (Recipe if kind == "recipe" else PatchFile).model_json_schema()
    if kind == "recipe":
        # An editor sees one file, and any other key may come from a part that it includes.
        for table in schema["$defs"].values():
            if table.get("title") != "PinnedFile":
                table.pop("required", None)
        schema["required"] = ["schema"]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
