"""Import every module of the installed jax, and write its names and their keywords as JSON."""

import importlib
import inspect
import json
import pkgutil
import sys
import warnings

import jax

NOT_LIBRARIES = ("test", "example", "tools", "collect_profile", "jax2tf")


def keywords_of(value):
    try:
        parameters = inspect.signature(value).parameters.values()
    except Exception:
        return []
    return [
        each.name
        for each in parameters
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
    ]


def names_in(owner, extra):
    found = {}
    for name in [*dir(owner), *extra]:
        if not name.startswith("__") and hasattr(owner, name):
            found[name] = keywords_of(getattr(owner, name))
    return found


warnings.simplefilter("ignore")
found = {}
modules = [each.name for each in pkgutil.walk_packages(jax.__path__, "jax.", lambda name: None)]
for name in ["jax", *modules]:
    if any(word in name for word in NOT_LIBRARIES):
        continue
    try:
        module = importlib.import_module(name)
    except Exception:  # It needs a package that is not installed.
        continue
    deprecated = vars(module).get("_deprecations")
    found[name] = names_in(module, deprecated if isinstance(deprecated, dict) else ())
with open(sys.argv[1], "w") as stream:  # noqa: PTH123
    json.dump({"modules": found, "config": [*names_in(jax.config, ()), *jax.config.values]}, stream)
