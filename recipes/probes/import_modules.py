"""Import each module that the arguments name, and print a line of JSON for each."""

from __future__ import annotations

import importlib
import json
import sys
import traceback


def error_as_attribute(module: str) -> str | None:
    """What goes wrong if the module is reached through its package, with no import of its own."""
    package, *parts = module.split(".")
    try:
        found = importlib.import_module(package)
        for part in parts:
            found = getattr(found, part)
        dir(found)  # A lazy module loads only when it is used.
    except (Exception, SystemExit) as error:
        return str(error)
    return None


def try_import(module: str) -> dict[str, object]:
    try:
        importlib.import_module(module)
    except (Exception, SystemExit) as error:
        text = traceback.format_exc()
        return {"module": module, "error": text, "lazy": error_as_attribute(module) == str(error)}
    return {"module": module}


if __name__ == "__main__":
    del sys.path[0]  # The names of the other probes could hide a module.
    modules = sys.argv[1:]
    del sys.argv[1:]
    output = sys.stdout  # A package may replace it.
    for name in modules:
        output.write(f"\njaxbuild-check {json.dumps(try_import(name))}\n")
        output.flush()
