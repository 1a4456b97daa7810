"""recipes/data/env.toml: how projects ask for their packages. That file explains each key."""

import re
from functools import cache

from jaxbuild.formats.catalog.documents import RECIPES, read_toml, validate
from jaxbuild.formats.catalog.fields import Model


class CondaRules(Model):
    others: tuple[str, ...]
    names: dict[str, str]


class EnvRules(Model):
    backends: tuple[str, ...]
    plain_extras: tuple[str, ...]
    backend_pages: re.Pattern[str]
    never_compiled: tuple[str, ...]
    seeds: tuple[str, ...]
    phantoms: tuple[str, ...]
    undeclared: dict[str, str]
    jaxlib_of_jax: dict[str, str]
    conda: CondaRules


@cache
def env_rules() -> EnvRules:
    path = RECIPES / "data" / "env.toml"
    table = read_toml(path)
    del table["schema"]
    return validate(EnvRules, table, path)
