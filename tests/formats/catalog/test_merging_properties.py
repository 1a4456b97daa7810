"""What holds for any recipe that uses `include`, `without` and `[lists]`."""

import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxbuild.formats.catalog.loading import Includes
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.support.errors import BadInput

# A file is a dictionary of dotted keys. Some names begin alike, and some recur at another depth.
KEYS = ["extra", "extras", "checks.extra", "checks.env.A", "checks.env.B", "checks.environ.A"]
VALUES = st.integers(0, 3) | st.lists(st.integers(0, 3), max_size=2)
FILES = st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=4)
FULL_FILES = st.fixed_dictionaries(dict.fromkeys(KEYS, VALUES))
VERSIONS = st.lists(st.sampled_from("1234"), unique=True, min_size=1)
LISTS = st.dictionaries(st.sampled_from(["a", "ab"]), st.lists(st.sampled_from("xyz"), max_size=3))
ITEMS = st.lists(st.sampled_from(["@a", "@ab", "@other", "a", "x@a"]), max_size=4)


def as_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {as_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(as_toml, value)) + "]"
    return json.dumps(value)


def merge(**files):
    """The values of the file `recipe`, and the name of the file that gave each."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for name, keys in files.items():
            lines = [f"{key} = {as_toml(value)}" for key, value in {"schema": 1, **keys}.items()]
            (folder / f"{name}.toml").write_text("\n".join(lines), encoding="utf-8")
        values, origins = Includes([folder]).merged(folder / "recipe.toml")
    return values, {".".join(map(str, key)): file.stem for key, file in origins.items()}


def dotted(table, prefix=""):
    keys = {}
    for key, value in table.items():
        if isinstance(value, dict):
            keys |= dotted(value, f"{prefix}{key}.")
        elif key not in ("schema", "include", "without"):
            keys[prefix + key] = value
    return keys


def merged_keys(**files):
    values, _ = merge(**files)
    return dotted(values)


def removable(keys):
    """Each of these keys, and each table that holds one."""
    names = set()
    for key in keys:
        words = key.split(".")
        names.update(".".join(words[:length]) for length in range(1, len(words) + 1))
    return sorted(names)


def outside(name, keys):
    return {key: value for key, value in keys.items() if not f"{key}.".startswith(f"{name}.")}


def trees(versions, file):
    return {"source.trees": [{"version": version, "file": file} for version in versions]}


@given(FILES, FILES, FILES, FILES)
def test_the_last_file_that_sets_a_key_gives_its_whole_value(first, inner, second, own):
    values, origins = merge(
        first=first,
        inner=inner,
        second={"include": ["inner"], **second},
        recipe={"include": ["first", "second"], **own},
    )
    assert dotted(values) == first | inner | second | own
    givers = {}
    for name, keys in [("first", first), ("inner", inner), ("second", second), ("recipe", own)]:
        givers |= dict.fromkeys(keys, name)
    assert {key: origins[key] for key in givers} == givers


@given(FILES, FILES, FILES)
def test_a_part_that_two_others_include_counts_again_in_the_second(shared, left, right):
    keys = merged_keys(
        shared=shared,
        left={"include": ["shared"], **left},
        right={"include": ["shared"], **right},
        recipe={"include": ["left", "right"]},
    )
    assert keys == left | shared | right


@given(FULL_FILES, FILES, st.data())
def test_without_drops_one_included_key_or_table_and_none_of_the_recipes_own(part, own, data):
    name = data.draw(st.sampled_from(removable(part)))
    keys = merged_keys(part=part, recipe={"include": ["part"], "without": [name], **own})
    assert keys == outside(name, part) | own


@given(FULL_FILES, st.booleans(), st.data())
def test_a_parts_without_does_not_reach_the_parts_beside_it(shared, comes_first, data):
    name = data.draw(st.sampled_from(removable(shared)))
    include = ["trimmed", "shared"] if comes_first else ["shared", "trimmed"]
    keys = merged_keys(
        shared=shared,
        trimmed={"include": ["shared"], "without": [name]},
        recipe={"include": include},
    )
    assert keys == shared


@given(FILES, st.data())
def test_without_refuses_a_key_that_only_the_recipe_itself_sets(part, data):
    name = data.draw(st.sampled_from([key for key in KEYS if key not in part]))
    with pytest.raises(BadInput, match="no included file sets"):
        merge(part=part, recipe={"include": ["part"], "without": [name], name: 1})


@given(VERSIONS, VERSIONS, VERSIONS)
def test_source_trees_add_up_with_one_for_each_version_and_the_latest_first(first, second, own):
    values, origins = merge(
        first=trees(first, "first"),
        second=trees(second, "second"),
        recipe={"include": ["first", "second"], **trees(own, "recipe")},
    )
    expected = {}
    for file, versions in [("recipe", own), ("second", second), ("first", first)]:
        for version in versions:
            expected.setdefault(version, file)
    merged = values["source"]["trees"]
    assert [(tree["version"], tree["file"]) for tree in merged] == list(expected.items())
    for index, tree in enumerate(merged):
        assert origins[f"source.trees.{index}"] == tree["file"]


@given(LISTS, LISTS, ITEMS)
def test_a_named_list_stands_for_its_last_definition_in_any_list_of_any_part(inner, outer, items):
    part = {
        "lists": inner,
        "patches": items,
        "summary": "@a",
        "checks.conformance.options.tolerance": [{"within": items}],
    }
    own = {"platform": "linux-cpu", "releases": "*", "wheels.jax": {}, "lists": outer}
    values, _ = merge(part=part, recipe={"include": ["part"], **own})
    recipe = Recipe.model_validate(values)

    definitions = {f"@{name}": words for name, words in (inner | outer).items()}
    expected = []
    for item in items:
        expected += definitions.get(item, [item])
    assert list(recipe.patches) == expected
    assert recipe.checks.conformance.options["tolerance"] == [{"within": expected}]
    assert recipe.summary == "@a"
