"""The shipped table, against facts from jax's changelog and from real imports."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from packaging.version import Version
from uv import find_uv_bin

from jaxbuild.formats.catalog.documents import RECIPES, read_toml
from jaxbuild.formats.jax_names import Reference, load_names
from jaxbuild.tools.venvs import venv_python

NOW = Version("0.10.2")


@pytest.mark.parametrize(
    ("name", "options", "removed_in", "replacement"),
    [
        ("jax.tree_map", {}, "0.6.0", "jax.tree.map"),
        ("jax.random.KeyArray", {}, "0.4.24", "jax.Array"),
        ("jax.ops.index_update", {}, "0.3.2", "x.at[idx].set(y)"),
        ("jax.lib.xla_bridge.get_backend", {}, "0.8.0", "jax.extend.backend.get_backend"),
        ("jax.experimental.stax.Dense", {}, "0.3.16", "jax.example_libraries.stax.Dense"),
        ("jax.numpy.clip", {"keyword": "a_min"}, "0.10.0", "jax.numpy.clip(min=)"),
        ("jax.config", {"module": True}, "0.4.29", None),
        ("jax.numpy.NINF", {}, "0.4.24", "-jax.numpy.inf"),
        ("jax.experimental.disable_x64", {}, "0.9.0", "jax.enable_x64(False)"),
    ],
)
def test_a_removed_name(name, options, removed_in, replacement):
    history = load_names().history(name, **options)
    assert (history.removed_in(NOW), history.added_in(NOW)) == (Version(removed_in), None)
    assert history.replacement == replacement


def test_too_old_is_told_from_too_new():
    history = load_names().history("jax.tree")
    assert history.added_in(Version("0.4.3+jb.1")) == Version("0.4.25")
    assert history.removed_in(Version("0.4.3")) is None
    assert history.added_in(Version("0.4.25+jb.1")) is None
    assert history.removed_in(Version("0.4.25+jb.1")) is None


def test_a_function_that_took_any_keyword_is_not_said_to_have_had_one():
    history = load_names().history("jax.device_put", keyword="donate")
    assert history.removed_in(Version("0.4.30")) is None


@pytest.mark.parametrize("name", ["jax.nothing", "jaxlib.xla_client", "jax.Array.shape", ""])
def test_it_cannot_know(name):
    assert load_names().history(name) is None


def test_a_replacement_is_offered_only_where_it_exists():
    assert load_names().replacement("jax.tree_map", Version("0.4.3")) is None


def test_the_table_has_every_release_that_has_been_measured():
    measured = read_toml(RECIPES / "data" / "bugs.toml")["measured"]
    assert set(map(Version, measured)) <= set(load_names().releases)


@pytest.mark.optin
@pytest.mark.registry
@pytest.mark.parametrize("release", ["0.4.30", "0.4.38", "0.7.2", "0.10.2"])
def test_it_lacks_nothing_that_a_real_import_finds(tmp_path, release):
    uv = [find_uv_bin(), "--quiet"]
    python = venv_python(tmp_path / "env")
    subprocess.run([*uv, "venv", "--python", sys.executable, tmp_path / "env"], check=True)
    subprocess.run([*uv, "pip", "install", "--python", python, f"jax=={release}"], check=True)
    subprocess.run(
        [python, Path(__file__).with_name("real_names.py"), tmp_path / "out"], check=True
    )
    real = json.loads((tmp_path / "out").read_text())
    references = [Reference(("jax", "config", name)) for name in real["config"]]
    for module, names in real["modules"].items():
        parts = tuple(module.split("."))
        for name, keywords in names.items():
            references.append(Reference((*parts, name), len(parts), True, 0, tuple(keywords)))
    assert len(references) > 15_000
    table, bit = load_names(), load_names().bit(Version(release))
    lacking = {gap.name for each in references for gap in table.gaps(each) if gap.lacking & bit}
    # These are still there, but only to raise an error.
    raising = ("()", "reshape(newshape=)", "ffi_call(vectorized=)")
    # Known false alarms: from 0.4.32, this package puts jax.numpy in its own place.
    lacking -= {"jax.experimental.array_api.fft", "jax.experimental.array_api.linalg"}
    assert {name for name in lacking if not name.endswith(raising)} == set()
