"""The shipped recipes, for a jaxlib that the index lacks.

The index, conda-forge and upstream's archive are stand-ins on a loopback server.
"""

import os
from pathlib import Path

import pytest

from jaxbuild.formats.catalog.loading import load_catalog
from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.request import NO_PATCHES, Request
from jaxbuild.making.planner import plan_for
from jaxbuild.support.host import Python
from jaxbuild.support.progress import Progress
from jaxbuild.tools.context import open_context
from tests.helpers.wheels import make_wheel
from tests.making.conda.channels import Channel

ARCHIVE = "https://storage.googleapis.com/jax-releases"
LINUX = "manylinux2014_x86_64"


class Places:
    def __init__(self, server, jaxbuild, monkeypatch):
        self.server, self.jaxbuild, self.monkeypatch = server, jaxbuild, monkeypatch
        self.channel = Channel(server, "linux-64")
        self.mirror(f"{ARCHIVE}/={server.url}/archive/ {self.channel.mirror}")
        self.page = server.root / "archive" / "jax_releases.html"
        self.page.parent.mkdir()
        self.page.touch()
        self.on_index("0.4.13")

    def mirror(self, pairs):
        self.monkeypatch.setenv("JAXBUILD_MIRRORS", f"{pairs} {os.environ['JAXBUILD_MIRRORS']}")

    def jax(self, version, pin, oldest):
        pins = {"cpu": pin, "minimum-jaxlib": oldest}
        requires = [f"jaxlib=={pinned}; extra == '{extra}'" for extra, pinned in pins.items()]
        make_wheel(self.server.files, "jax", version, {}, requires=requires, extras=list(pins))

    def on_index(self, version):
        make_wheel(self.server.files, "jaxlib", version, {}, tag=f"cp310-cp310-{LINUX}")

    def on_conda_forge(self, version, minor=10, kind="cpu_"):
        python = [f"python_abi 3.{minor}.* *_cp3{minor}"]
        self.channel.add("jaxlib", version, {}, build=f"{kind}py3{minor}_0", depends=python)

    def in_archive(self, version, folder="nocuda", tag=f"cp310-cp310-{LINUX}"):
        """As on upstream's page: whole URLs with no hashes, named with their folders."""
        wheel = make_wheel(self.page.with_name(folder), "jaxlib", version, {}, tag=tag)
        with self.page.open("a") as page:
            print(f'<a href="{ARCHIVE}/{folder}/{wheel.name}">{folder}/{wheel.name}</a>', file=page)
        return wheel.name

    def plan(self, release, *more, platform="linux-cpu"):
        wanted = ("--platform", platform, "--jax", release, "--index-url", self.server.index)
        return self.jaxbuild("wheel", *wanted, "--dry-run", "--json", "--skip-patch", "*", *more)

    def jaxlib(self, release, *more, **options):
        """The file that the set's jaxlib is made from."""
        result = self.plan(release, *more, **options)
        assert result.code == 0, result.err
        return result.json["wheels"][1]["inputs"][0]["file"]

    def was_asked(self, folder):
        return any(path.startswith(f"/{folder}/") for path, _ in self.server.requests)


@pytest.fixture
def places(server, jaxbuild, monkeypatch):
    return Places(server, jaxbuild, monkeypatch)


def test_a_wheel_on_the_index_needs_no_other_place(places):
    places.jax("0.4.13", "0.4.13", "0.4.11")
    assert places.jaxlib("0.4.13", "--allow-unhashed").endswith(".whl")
    assert not places.was_asked("channel") and not places.was_asked("archive")


def test_conda_forge_comes_before_the_archive(places):
    places.jax("0.4.14", "0.4.14", "0.4.11")
    places.on_conda_forge("0.4.14")
    places.in_archive("0.4.14")
    assert places.jaxlib("0.4.14", "--allow-unhashed") == "jaxlib-0.4.14-cpu_py310_0.conda"


def test_the_archive_is_named_and_then_read_only_with_the_flag(places):
    places.jax("0.4.14", "0.4.14", "0.4.11")
    places.in_archive("0.4.14+cuda12.cudnn89", "cuda12")
    name = places.in_archive("0.4.14")

    refused = places.plan("0.4.14")
    assert refused.code == 2 and not places.was_asked("archive")
    assert "--allow-unhashed" in refused.err and "jax_releases.html" in refused.err
    assert places.jaxlib("0.4.14", "--allow-unhashed") == name
    lacking = places.plan("0.4.14", "--allow-unhashed", "--python", "3.9")
    assert lacking.code == 2 and "the archive has no wheel" in lacking.err


@pytest.mark.parametrize(
    ("platform", "release", "folder", "tag"),
    [
        ("linux-cpu", "0.3.10", "nocuda", f"cp38-none-{LINUX}"),
        ("linux-glibc217-cpu", "0.4.16", "nocuda", f"cp310-cp310-{LINUX}"),
        ("linux-aarch64-cpu", "0.4.19", "nocuda", "cp310-cp310-manylinux2014_aarch64"),
        ("mac-arm64-cpu", "0.4.14", "mac", "cp311-cp311-macosx_11_0_arm64"),
        ("mac-x86_64-cpu", "0.3.15", "mac", "cp310-none-macosx_10_14_x86_64"),
        ("win-cpu", "0.4.14", "windows", "cp311-cp311-win_amd64"),
    ],
)
def test_the_archive_serves_each_platform_when_conda_forge_cannot_be_asked(
    places, platform, release, folder, tag
):
    (places.channel.folder.with_name("noarch") / "repodata.json").write_text("Log in")
    places.jax(release, release, release)
    name = places.in_archive(release, folder, tag)
    assert places.jaxlib(release, "--allow-unhashed", platform=platform) == name


def test_a_place_that_cannot_be_asked_is_not_said_to_lack_the_wheel(places):
    (places.channel.folder / "repodata.json").write_text("Log in")
    places.jax("0.4.14", "0.4.14", "0.4.11")
    result = places.plan("0.4.14")
    assert result.code == 4 and "conda-forge could not be asked" in result.err
    assert "--allow-unhashed" in result.err


def test_an_early_release_takes_the_nearest_jaxlib_that_it_accepts(places):
    places.on_conda_forge("0.1.73", kind="")
    places.on_conda_forge("0.1.75", kind="")
    places.on_conda_forge("0.3.2", kind="")
    places.on_conda_forge("0.3.0", kind="cuda112")
    places.on_conda_forge("0.1.76", minor=9, kind="")
    places.jax("0.2.20", "0.1.71", "0.1.69")
    places.jax("0.2.28", "0.1.76", "0.1.74")
    places.jax("0.3.1", "0.3.0", "0.3.0")

    assert places.jaxlib("0.2.20").startswith("jaxlib-0.1.73-")
    assert places.jaxlib("0.2.28").startswith("jaxlib-0.1.76-py39")
    on_3_10 = places.plan("0.2.28", "--python", "3.10").json
    assert on_3_10["wheels"][1]["version"].startswith("0.1.75+")
    assert on_3_10["wheels"][0]["patches"] == ["override-jaxlib"]
    assert any("So the set has jaxlib 0.1.75" in note for note in on_3_10["notes"])
    assert places.plan("0.3.1").code == 2  # 0.1.75 is too old for it, and 0.3.2 too new.


def test_a_later_release_takes_another_jaxlib_only_on_request(places):
    places.jax("0.4.14", "0.4.14", "0.4.11")
    request = Request(
        Platform.parse("linux-cpu"), "0.4.14", Python(3, 10), patches=NO_PATCHES, substitutes=True
    )
    with open_context(Progress(), places.server.index, [], offline=False) as context:
        plan = plan_for(request, load_catalog(), context.fetcher, context.cache, context.host)
    assert plan.wheels[1].file.startswith("jaxlib-0.4.13-")


def test_a_lock_finds_its_file_in_the_archive_again(places, jaxbuild, monkeypatch, tmp_path):
    places.jax("0.4.19", "0.4.19", "0.4.11")
    name = places.in_archive("0.4.19", tag="cp310-cp310-manylinux2014_aarch64")
    Path("jaxbuild.toml").write_text(
        'schema = 1\n[[sets]]\nplatform = "linux-aarch64-cpu"\njax = "0.4.19"\npython = "3.10"\n'
        'skip-patch = ["*"]\n'
    )
    index = ("--index-url", places.server.index)
    locked = jaxbuild("lock", *index, "--allow-unhashed")
    assert locked.code == 0, locked.err
    before = Path("jaxbuild.lock").read_text()
    assert name in before

    monkeypatch.setenv("JAXBUILD_CACHE", str(tmp_path / "empty"))
    assert jaxbuild("lock", *index).code == 0
    assert Path("jaxbuild.lock").read_text() == before
