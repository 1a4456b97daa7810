"""A patch that requires another is never applied without it."""

import shutil

import pytest
from packaging.version import Version

from jaxbuild.formats.catalog.documents import PATCHES
from jaxbuild.formats.catalog.loading import load_catalog
from jaxbuild.formats.catalog.selection import dependents_of, refuse_incomplete
from jaxbuild.support.errors import BadInput
from tests.tools.patching.support import write_patch


def add_patch(demo, name, requires=None, versions="*", **keys):
    edit = {"kind": "add", "target": "demo", "versions": versions}
    if requires:
        keys["requires"] = [{"patch": requires, "target": "demo", "versions": "<2"}]
    edits = [edit | {"files": {f"demo/{name}.py": "x.py"}}]
    return write_patch(demo.patches / name, edits, {"x.py": "x = 1\n"}, **keys)


@pytest.fixture(params=["wheel", "repack"])
def run(request, demo):
    """Runs a command that patches one release of the stand-in project."""
    add_patch(demo, "base")
    add_patch(demo, "top", requires="base")

    def run(release, *more):
        wheel = demo.publish(release)
        demo.engine(release)
        if request.param == "wheel":
            return demo.build("--jax", release, "--json", *more)
        own = ("--recipes", demo.recipes, "--patches", demo.patches)
        return demo.jaxbuild("repack", wheel, "--out", "out", "--json", *own, *more)

    return run


def applied(result):
    assert result.code == 0, result.err
    return [patch for wheel in result.json["wheels"] for patch in wheel["patches"]]


def test_the_required_patch_cannot_be_skipped_alone(run, tmp_path):
    result = run("1.0", "--skip-patch", "base")
    assert result.code == 2
    message = " ".join(result.err.split())
    assert "top requires base" in message and "is skipped" in message
    assert not list(tmp_path.glob("out/*.whl"))


def test_the_patch_that_requires_it_can_be_skipped(run):
    assert applied(run("1.0", "--skip-patch", "top")) == ["base"]


def test_outside_the_range_nothing_is_required(run):
    assert applied(run("2.0", "--skip-patch", "base")) == ["top"]


@pytest.mark.parametrize("narrowed", [{"versions": ">=1.5"}, {"platforms": []}], ids=str)
def test_the_required_patch_must_cover_the_release(run, demo, narrowed):
    add_patch(demo, "base", **narrowed)
    assert "base, which does not cover" in " ".join(run("1.0").err.split())


def test_a_mistyped_name_is_refused(demo):
    add_patch(demo, "top", requires="cusparse")
    with pytest.raises(BadInput, match="requires: there is no patch 'cusparse'"):
        load_catalog(patches=[demo.patches])


def test_dependents_are_followed_through_chains_and_circles(demo):
    links = {"a": "c", "b": "a", "c": "b", "d": None}
    patches = [add_patch(demo, name, requires) for name, requires in links.items()]
    assert dependents_of("a", patches, {"demo": Version("1.0")}) == {"b", "c"}
    assert dependents_of("a", patches, {"demo": Version("2.0")}) == set()


@pytest.mark.parametrize("release", ["0.4.15", "0.4.38"])
def test_a_users_copy_of_cusparse_gtsv_still_requires_the_transpose(tmp_path, release):
    shutil.copytree(PATCHES / "cusparse-gtsv", tmp_path / "cusparse-gtsv")
    edit = {"kind": "diff", "file": "refusal.diff"}
    assert not write_patch(tmp_path / "cusparse-gtsv", [edit]).spec.requires
    catalog, versions = load_catalog(patches=[tmp_path]), {"jax": Version(release)}
    refuse_incomplete(catalog.patches.values(), versions)
    with pytest.raises(BadInput, match="requires tridiagonal-transpose"):
        refuse_incomplete([catalog.patch("cusparse-gtsv")], versions)
