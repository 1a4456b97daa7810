"""The workflows' own steps, replayed for a separate caller by a stand-in for GitHub Actions."""

import shutil
import sys
import sysconfig

import pytest
from packaging.version import Version

from jaxbuild.tools.patching.file_trees import Content
from jaxbuild.tools.wheels.provenance import Provenance, with_version
from jaxbuild.tools.wheels.wheel import Wheel
from jaxbuild.tools.wheels.writer import rewrite_wheel
from tests.helpers.demo import PLATFORM, write
from tests.workflows.ci.stand_in_actions import Hub, git
from tests.workflows.index.sets import files_of, links_of, records_of

pytestmark = [
    pytest.mark.needs("bash", "git"),
    pytest.mark.skipif(sysconfig.get_platform() != "linux-x86_64", reason="plays a Linux runner"),
]
PYTHON = f"3.{sys.version_info.minor}"
PLATFORMS = ("linux-cpu", "mac-arm64-cpu")
FIRST, THIRD = "0.7.2.dev20260101", "0.7.2.dev20260103"


def relabel(path, version, folder):
    """A real wheel of 0.7.2 as a nightly, which requires that night's jaxlib."""
    with Wheel(path) as wheel:
        metadata = wheel.metadata.replace(b"jaxlib<=0.7.2,>=0.7.2", f"jaxlib=={version}".encode())
        rewrite_wheel(
            wheel,
            folder / with_version(path.name, Version(version)),
            version=Version(version),
            changes={f"{wheel.dist_info}/METADATA": Content(metadata)},
            provenance=Provenance((), ()),
        )


def outcomes(site):
    """By platform and night, with `release` for upstream's newest."""
    return {
        (r["platform"], r["release"] if "dev" in r["release"] else "release"): (
            "pruned" if r["pruned"] else r["evidence"] or r["status"]
        )
        for r in records_of(site).values()
    }


def failures(run):
    return [name for name, result in run.results.items() if result == "failure"]


@pytest.mark.registry
@pytest.mark.optin
def test_three_nights(jaxbuild, fetcher, server, tmp_path, monkeypatch):
    stock = {}
    for platform in PLATFORMS:
        plan = jaxbuild("wheel", "--platform", platform, "--jax", "0.7.2", "--dry-run", "--json")
        for wheel in plan.json["wheels"]:
            listed = fetcher.indexes.files(wheel["name"])
            (file,) = (file for file in listed if file.file == wheel["inputs"][0]["file"])
            stock[file.file] = fetcher.fetch(file)
    monkeypatch.setenv("JAXBUILD_NIGHTLY_INDEX", server.index)
    hub = Hub(tmp_path, server)
    hub.start_the_index()

    def night():
        inputs = {"pythons": PYTHON, "keep": 1, "conformance": "none"}
        return hub.call("nightly.yml", platforms=" ".join(PLATFORMS), **inputs)

    for path in stock.values():
        relabel(path, FIRST, server.files)
    first = night()
    assert not failures(first), first.log
    released = {("linux-cpu", "release"): "hardware", ("mac-arm64-cpu", "release"): "inspected"}
    good_mac = {("mac-arm64-cpu", FIRST): "inspected"}
    assert outcomes(hub.pages) == released | good_mac | {("linux-cpu", FIRST): "hardware"}
    assert [name.split("-")[0] for name in first.attested] == ["jax"] * 4
    assert f"linux-cpu, {FIRST}, Python {PYTHON}: passed, hardware" in first.summary

    before = files_of(hub.pages), files_of(hub.releases)
    second = night()
    assert second.results == dict.fromkeys(("plan", "patches", "publish"), "success"), second.log
    assert (files_of(hub.pages), files_of(hub.releases)) == before

    # Upstream fails to upload the Mac's jaxlib.
    for path in stock.values():
        if "macosx" not in path.name:
            relabel(path, THIRD, server.files)
    third = night()
    assert failures(third) == [f"mac-arm64-cpu-{THIRD}-cp{PYTHON.replace('.', '')}"], third.log
    assert outcomes(hub.pages) == released | good_mac | {
        ("linux-cpu", FIRST): "pruned",
        ("linux-cpu", THIRD): "hardware",
        ("mac-arm64-cpu", THIRD): "failed",
    }
    (failure,) = (r for r in records_of(hub.pages).values() if r["status"] == "failed")
    assert "jaxlib" in failure["checks"][0]["detail"]
    for platform, offered in zip(PLATFORMS, (THIRD, FIRST), strict=True):
        links = links_of(hub.pages / platform / "nightly/links.html")
        assert [offered in name for name in links] == [True, True]
    shutil.rmtree(server.files)


def test_a_callers_own_recipe_and_patch_then_bad_input_and_a_lost_index(
    demo, server, tmp_path, monkeypatch
):
    demo.recipe("closed = true")
    demo.patch()
    demo.release("1.0", "1.1.dev20260101")
    monkeypatch.setenv("PIP_INDEX_URL", server.index)
    monkeypatch.setenv("JAXBUILD_NIGHTLY_INDEX", server.index)
    hub = Hub(tmp_path, server, {"my recipes": demo.recipes, "my $(patches)": demo.patches})
    hub.start_the_index()
    inputs = {"recipes": "my recipes", "patches": "my $(patches)", "mirror": True}
    inputs |= {"revision": "77"}
    inputs |= {"platforms": PLATFORM, "pythons": PYTHON, "runners": f"{PLATFORM}=own"}

    run = hub.call("nightly.yml", **inputs)
    assert run.results["publish"] == "success", run.log
    published = [file for r in records_of(hub.pages).values() for file in r["files"]]
    assert [file["patches"] for file in published] == [["answer"], []] * 2
    assert "+jb.77." in published[0]["version"]
    for record in records_of(hub.pages).values():  # Asked for by default; demo has no cases.
        assert {c["name"]: c["status"] for c in record["checks"]}["conformance"] == "not-run"
    assert not [path for kept in run.artifacts.values() for path in kept.rglob("engine-*")]
    assert not list(hub.releases.rglob("engine-*"))
    # It is closed, and its index is private, so it is neither stored nor linked to.
    assert "engine-1.0-py3-none-any.whl" not in links_of(hub.pages / PLATFORM / "links.html")
    assert "known to be public" in run.log
    before = files_of(hub.pages)

    assert run.log.count("sysctl --ignore --write kernel.apparmor_restrict_unpriv") == 3
    run = hub.call("build.yml", platforms=PLATFORM, minutes=361)
    assert (failures(run), "after 360 minutes" in run.log) == (["plan"], True)

    proof = tmp_path / "ran"
    run = hub.call("build.yml", platforms=f'"; touch {proof}; "$(touch {proof})')
    assert (failures(run), proof.exists()) == (["plan"], False)

    git("push", "origin", ":jaxbuild-index", cwd=hub.clone)
    assert {"plan", "publish"} <= set(failures(hub.call("nightly.yml", **inputs)))
    assert files_of(hub.pages) == before


def test_a_callers_project_is_built_from_its_lock(demo, server, tmp_path, monkeypatch):
    demo.release("1.0")
    demo.patch()
    monkeypatch.setenv("PIP_INDEX_URL", server.index)
    project = tmp_path / "our wheels"
    shutil.copytree(demo.recipes, project / "recipes")
    shutil.copytree(demo.patches, project / "patches")
    sets = f'[[sets]]\nplatform = "{PLATFORM}"\n'
    top = 'schema = 1\nrecipes = "recipes"\npatches = "patches"\n'
    write(project / "jaxbuild.toml", f'{top}{sets}{sets}skip-patch = "answer"\nout = "plain"')
    assert demo.jaxbuild("lock", "--project", project / "jaxbuild.toml").code == 0
    demo.release("2.0")
    hub = Hub(tmp_path, server, {"our wheels": project})

    run = hub.call("build.yml", project="our wheels/jaxbuild.toml", runners=f"{PLATFORM}=own")
    assert not failures(run), run.log
    built = [path.name for kept in run.artifacts.values() for path in kept.rglob("demo-*.whl")]
    assert sorted(name[:11] for name in built) == ["demo-1.0+jb", "demo-1.0-py"]
    assert failures(hub.call("build.yml")) == ["plan"]
