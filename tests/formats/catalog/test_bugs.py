"""The shipped catalogue of known bugs, and how patches in groups are named."""

import ast
import shutil

import pytest
from packaging.version import Version

from jaxbuild.formats.catalog.bugs import load_bugs
from jaxbuild.formats.catalog.checks import PROBES
from jaxbuild.formats.catalog.documents import PATCHES
from jaxbuild.formats.catalog.loading import load_catalog
from jaxbuild.formats.catalog.patches import fixes_of
from jaxbuild.formats.wheel_set import WheelSet
from jaxbuild.support.errors import BadInput
from jaxbuild.support.host import Python

CATALOG = load_catalog()
BUGS, MEASURED = load_bugs().bugs, load_bugs().measured
GROUPED = [patch for patch in CATALOG.patches.values() if patch.group]


def test_every_bug_has_a_reproducer_and_every_fix_has_controls():
    defined = set()
    for file in PROBES.glob("reproducers/*.py"):
        for node in ast.parse(file.read_bytes()).body:
            if isinstance(node, ast.FunctionDef):
                defined.add(f"{file.stem}.{node.name}".replace("_", "-"))
    wanted = {f"{bug.group}.{name}" for name, bug in BUGS.items()}
    assert wanted - defined == set()
    for patch in GROUPED:
        controls = {f"{BUGS[name].group}.{name}-controls" for name in patch.spec.fixes}
        assert controls & defined or patch.spec.reproducer, patch.name


def test_patches_and_known_issues_name_real_bugs():
    named = fixes_of(CATALOG.patches.values())
    for recipe in CATALOG.recipes:
        named |= {issue.bug for issue in recipe.checks.known_issues.values() if issue.bug}
    assert named - BUGS.keys() == set()
    assert [patch.name for patch in GROUPED if not patch.spec.fixes] == []
    assert {patch.group for patch in GROUPED}.isdisjoint(CATALOG.patches)


def test_a_patch_covers_only_releases_that_have_one_of_its_bugs():
    needless = []
    for patch in GROUPED:
        for release in filter(patch.is_for_release, MEASURED):
            if not any(release in BUGS[name].spec.releases for name in patch.spec.fixes):
                needless.append(f"{patch.name} {release}")
    assert needless == []
    unseen = [
        name for name, bug in BUGS.items() if not any(map(bug.spec.releases.__contains__, MEASURED))
    ]
    assert unseen == []


def test_a_group_or_a_glob_names_built_in_patches_only(demo):
    demo.patch("matrix-of-mine")
    catalog = load_catalog(patches=[demo.patches])
    group = sorted(folder.name for folder in (PATCHES / "numpy-linalg").iterdir())
    assert catalog.patch_names(["numpy-linalg"]) == group
    assert catalog.patch_names(["*"]) == list(CATALOG.patches)
    assert catalog.patch_names(["matrix-of-*", "matrix-of-mine"]) == [
        "matrix-of-*",
        "matrix-of-mine",
    ]


def test_two_groups_cannot_have_a_patch_of_one_name(demo):
    demo.patch("one/answer")
    shutil.copytree(demo.patches / "one", demo.patches / "other")
    with pytest.raises(BadInput, match="same name"):
        load_catalog(patches=[demo.patches])


def test_a_users_patch_cannot_claim_an_unknown_bug(demo):
    demo.patch()
    file = demo.patches / "answer/patch.toml"
    file.write_text('fixes = ["matrix-rank-rtl"]\n' + file.read_text())
    with pytest.raises(BadInput) as caught:
        load_catalog(patches=[demo.patches])
    assert "matrix-rank-rtol" in caught.value.remedy


def test_a_set_without_the_pivoting_patch_is_not_failed_for_that_bug():
    """Such as one from an older lock."""
    release = Version("0.4.38")
    recipe = CATALOG.recipe_for(CATALOG.platform("linux-cpu"), release)

    def left_out(*patches):
        wheel_set = WheelSet(recipe, release, Python(3, 11), (), list(map(CATALOG.patch, patches)))
        return wheel_set.probes(device=False)["cpu"].leave_out

    assert (left_out(), left_out("tridiagonal-pivoting")) == (("tridiagonal/zero-pivot-m3",), ())
