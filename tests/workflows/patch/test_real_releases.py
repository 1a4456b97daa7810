"""The shipped catalogue and the tutorial, on upstream's real wheels."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from packaging.version import Version

from jaxbuild.formats.catalog.bugs import load_bugs
from jaxbuild.formats.catalog.loading import load_catalog
from jaxbuild.formats.catalog.patches import SOURCE_PREFIX
from jaxbuild.support.host import Host
from jaxbuild.tools.patching.edits import apply_patches
from jaxbuild.workflows.patch.published import Members, Published, home_platform
from jaxbuild.workflows.patch.quick_check import edits_at
from tests.helpers.environments import installer_for

pytestmark = pytest.mark.registry

CATALOG = load_catalog()
PAGE = Path(__file__).parents[3] / "docs" / "writing-a-patch.md"
# Other tests download these anyway.
PREFERRED = (Version("0.4.13"), Version("0.7.2"))
# The only jaxlib that it edits was deleted from the default index.
UNPROVABLE = {"ml-dtypes-bound"}
# A shipped patch never changes its edits, so CI need not prove them all again.
PROVEN_IN_CI = {"int64-arange", "tridiagonal-transpose"}


def provable():
    """Patches that reach only builds from source cannot be proven on published wheels."""
    published = [r for r in CATALOG.recipes if not any(map(r.builds_always, r.wheels))]
    for patch in {p.name: p for recipe in published for p in CATALOG.patches_for(recipe)}.values():
        of_source = any(edit.target.startswith(SOURCE_PREFIX) for edit in patch.spec.edits)
        if patch.spec.reproducer and not of_source and patch.name not in UNPROVABLE:
            home = home_platform(patch, CATALOG, Host.current())
            marks = [pytest.mark.needs("wine")] * (home.os == "win")
            marks += [pytest.mark.libtpu] * (home.accelerator == "tpu")
            marks += [pytest.mark.optin] * (patch.name not in PROVEN_IN_CI)
            yield pytest.param(patch, id=patch.name, marks=marks)


def releases_for_every_edit(patch, published):
    left = list(patch.spec.edits)
    for release in (*PREFERRED, *reversed(published.releases)):
        if published.recipe(release).proof.level != "tested":
            continue
        edits = edits_at(patch, release, published)
        if any(edit in left for edit in edits) and isinstance(published.set_of(release), tuple):
            left = [edit for edit in left if edit not in edits]
            yield str(release)
    assert not left


def test_each_patch_outside_the_groups_fits_every_release_in_its_range(jaxbuild):
    names = [name for name, patch in CATALOG.patches.items() if not patch.group]
    result = jaxbuild("patch", "check", *names, "--json")
    rows = result.json["results"]
    assert [row for row in rows if row["needs_action"]] == []
    assert {row["patch"] for row in rows} == set(names)
    assert sum(row["verdict"] == "applies" for row in rows) > 55


def test_all_the_patches_fit_every_measured_release_together(context):
    """Much quicker than `patch check`, which takes each patch alone and compiles its files."""
    published = Published(CATALOG.platform("linux-cpu"), CATALOG, context, context.host)
    for release in load_bugs().measured:
        patches = CATALOG.patches_for(published.recipe(release))
        with Members(published.file("jax", release), context.fetcher, context.cache) as tree:
            outcome = apply_patches(tree, patches, "jax", release, check_syntax=False)
        assert outcome.applied and not outcome.obsolete, release


@pytest.mark.optin
def test_a_fix_for_a_known_bug_is_proven_by_its_reproducer_and_controls(jaxbuild):
    result = jaxbuild("patch", "check", "matrix-rank-rtol", "--jax", "0.7.2", "--prove", "--json")
    assert [row["verdict"] for row in result.json["results"]] == ["proven"]


@pytest.mark.parametrize("patch", list(provable()))
def test_each_shipped_edit_is_proven_on_one_release(jaxbuild, fetcher, patch):
    host = Host.current()
    published = Published(
        home_platform(patch, CATALOG, host), CATALOG, installer_for(fetcher), host
    )
    releases = [f"--jax={release}" for release in releases_for_every_edit(patch, published)]
    rows = jaxbuild("patch", "check", patch.name, "--prove", "--json", *releases).json["results"]
    assert [row["verdict"] for row in rows] == ["proven"] * len(releases), rows


def test_the_tutorial_gives_a_proven_patch_and_an_installed_wheel(jaxbuild, tmp_path):
    tutorial = PAGE.read_text(encoding="utf-8").split("\n## ")[1]
    blocks = re.findall(r"```(\w+)[^\n]*\n(.*?)```", tutorial, re.DOTALL)
    typed = "".join(text for kind, text in blocks if kind == "sh")
    unpack, save, build, install = (shlex.split(line)[1:] for line in typed.splitlines())
    old, new = (line[1:] for line in dict(blocks)["diff"].splitlines())

    assert jaxbuild(*unpack).code == 0
    code, script = (tmp_path / "version-label-work" / p for p in ("jax/version.py", "reproduce.py"))
    code.write_text(code.read_text().replace(old, new))
    script.write_text(dict(blocks)["python"])
    saved = jaxbuild(*save)
    assert re.search(r"version-label +0\.7\.2 +proven", saved.out), saved
    # The smoke stage and the install of a whole set have their own tests.
    assert jaxbuild(*build, "--no-smoke").code == 0
    quickly = ["--no-deps", "--no-compile", "--no-index", "--target", "site"]
    subprocess.run([sys.executable, *install, *quickly], check=True, capture_output=True)
    assert new in (tmp_path / "site/jax/version.py").read_text()
