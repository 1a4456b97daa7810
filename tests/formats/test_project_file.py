import re
import tomllib
from pathlib import Path

import jsonschema
import pytest

from jaxbuild.formats.project_file import KEYS, Project
from tests.helpers.demo import write

PAGE = Path(__file__).parents[2] / "docs/projects.md"
EXAMPLE = re.search(
    r'```toml title="jaxbuild.toml"\n(.*?)```', PAGE.read_text(encoding="utf-8"), re.DOTALL
)[1]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_lists_multiply_and_paths_start_at_the_file(tmp_path, encoding):
    more = '[[sets]]\npatches = []\nfind-links = ["wheels", "https://a.example/"]\nout = "own"\n'
    path = tmp_path / "jaxbuild.toml"
    path.write_bytes(
        ('patches = ["patches"]\n' + EXAMPLE + more).replace("\n", "\r\n").encode(encoding)
    )
    *four, last = (found.options for found in Project.read(path, {}).sets)
    assert [(options.platform, str(options.python)) for options in four] == [
        (platform, python)
        for platform in ("linux-cpu", "linux-cuda12")
        for python in ("3.11", "3.12")
    ]
    assert {options.patches for options in four} == {(tmp_path / "patches",)}
    assert (last.patches, last.out) == ((), tmp_path / "own")
    assert last.find_links == (str(tmp_path / "wheels"), "https://a.example/")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "has no [[sets]] table"),
        ("[sets]\njax = '1'", "has no [[sets]] table"),
        ("patchs = []\n[[sets]]", "Did you mean 'patches'?"),
        ("[[sets]]\n[[sets]]\ndry-run = true", "set 2: there is no key 'dry-run'"),
        ("[[sets]]\npython = [3.10]", "set 1: python: 3.1 must be in quotes"),
        ("[[sets]]\njax = []", "jax is an empty list"),
        ("[[sets]]\nrequire = 'real'", "'hardware'"),
        ("[[sets]]\njax = {a = 1}", "set 1: jax:"),
        ("[[sets]]\njax = ['1', '2']\nout = 'a'", "the lists give 2 sets"),
        ("[[sets]]\n[[sets]]\nno-smoke = true", "a folder of its own"),
    ],
)
def test_a_mistake_is_named_before_anything_is_built(jaxbuild, text, words):
    write(Path("jaxbuild.toml"), f"schema = 1\n{text}")
    result = jaxbuild("build")
    assert (result.code, words in result.err) == (2, True), result.err


def test_a_missing_project_file_is_named(jaxbuild):
    assert "There is no project file jaxbuild.toml" in jaxbuild("lock").err


def test_the_schema_describes_every_key_and_refuses_mistakes(jaxbuild):
    schema = jaxbuild("schema", "project").json
    assert schema["properties"].keys() == {*KEYS, "schema", "sets"}
    assert "None" not in [key["description"] for key in schema["properties"].values()]
    validator = jsonschema.Draft202012Validator(schema)
    validator.check_schema(schema)
    assert validator.is_valid(tomllib.loads(EXAMPLE))
    for old, new in (("jax =", "jaxx ="), ('"3.12"', "3.12"), ("schema = 1", "")):
        assert not validator.is_valid(tomllib.loads(EXAMPLE.replace(old, new)))
