"""--allow-unhashed and --prebuilt: a file with no published hash is trusted on first use."""

import json
import os
from pathlib import Path

import pytest

from jaxbuild.support.files import sha256_of
from tests.helpers.commands import current_cache
from tests.helpers.wheels import make_wheel, members_of

ENGINE = "engine-1.0+theirs-py3-none-any.whl"
TRUSTED = "has no published hash. It was trusted on first use, with the sha256"


def sbom_in(wheel):
    return next(data.decode() for n, data in members_of(wheel).items() if n.endswith(".cdx.json"))


def renamed(wheel, version):
    """As cloudhan/jax-windows-builder did: only the file's name has the local version."""
    name, _, tags = wheel.name.split("-", 2)
    return wheel.rename(wheel.with_name(f"{name}-{version}-{tags}"))


def test_an_index_without_hashes_needs_the_flag_and_the_report_says_so(demo):
    demo.release("1.0")
    demo.server.hashes = False
    refused = demo.build()
    assert refused.code == 4 and "--allow-unhashed" in refused.err

    result = demo.build("--allow-unhashed", "--json")

    assert result.code == 0, result.err
    for wheel in result.json["wheels"]:
        (file,) = wheel["inputs"]
        assert file["hashed_on_first_use"]
        assert file["sha256"] == sha256_of(demo.server.files / file["file"])
        assert f"{file['file']} {TRUSTED} {file['sha256']}." in result.json["notes"]
    assert demo.build().code == 4  # The first use is no standing permission.


def test_the_flag_changes_nothing_for_a_file_that_has_a_hash(demo):
    demo.release("1.0")
    assert demo.plan("--allow-unhashed").json == demo.plan().json


def test_a_login_page_does_not_become_the_trusted_file(demo):
    demo.release("1.0")
    demo.server.hashes = False
    wheel = next(demo.server.files.glob("engine-*"))
    real = wheel.read_bytes()
    wheel.write_text("<html>Log in</html>")
    refused = demo.build("--allow-unhashed")
    assert refused.code == 4 and "not a wheel" in refused.err

    wheel.write_bytes(real)
    assert demo.build("--allow-unhashed").code == 0


@pytest.fixture
def theirs(demo):
    demo.publish("1.0", pin="==1.0")
    url = f"{demo.server.url}/theirs/{ENGINE}"
    files = f'files = [{{ file = "{ENGINE}", url = "{url}" }}]'
    demo.recipe(f'[wheels.engine.prebuilt]\nthird_party = "Example Builds"\n{files}\n')
    return renamed(demo.engine("1.0", folder=demo.server.root / "theirs"), "1.0+theirs")


def test_every_output_says_whose_the_prebuilt_wheel_is_and_how_it_was_trusted(demo, theirs):
    result = demo.build("--prebuilt")

    assert result.code == 0, result.err
    smoked = demo.jaxbuild("smoke", "out", "--recipes", demo.recipes, "--patches", demo.patches)
    files = [Path("out", name).read_text() for name in ("report.json", "requirements.txt")]
    for text in (result.out, demo.plan("--prebuilt").out, smoked.out, *files):
        assert "engine is a third party's binary, from Example Builds." in text
        assert f"{ENGINE} {TRUSTED} {sha256_of(theirs)}." in text
    (wheel,) = Path("out").glob("engine-1.0+theirs.jb.*")
    assert "from Example Builds. It has no published hash" in sbom_in(wheel)
    metadata = next(data for name, data in members_of(wheel).items() if name.endswith("METADATA"))
    assert b"Version: 1.0+theirs.jb." in metadata


def test_other_bytes_are_refused_even_after_the_cache_is_pruned(demo, theirs):
    assert demo.build("--prebuilt").code == 0
    before = Path("out/report.json").read_bytes()
    assert demo.jaxbuild("cache", "prune", "--all").code == 0
    other = make_wheel(theirs.parent, "engine", "1.0", {"engine/__init__.py": "speed = 2\n"})
    other.replace(theirs)

    result = demo.build("--prebuilt")

    assert result.code == 4 and f"{ENGINE} has changed" in result.err
    assert Path("out/report.json").read_bytes() == before
    (record,) = (current_cache().root / "first-uses").iterdir()
    assert f"delete {record}" in result.err
    record.unlink()
    assert demo.build("--prebuilt").code == 0


def test_a_platform_without_prebuilt_wheels_names_those_that_have_them(jaxbuild):
    result = jaxbuild("wheel", "--platform", "linux-cpu", "--prebuilt")
    assert result.code == 2 and "It is for win-cuda11 and win-cuda12." in result.err


# What jax 0.4.11 uses of its own jaxlib, and jaxlib 0.4.13 no longer has.
AS_IN_0_4_11 = {
    "jaxlib/xla_client.py": b"""
_xla.GSPMDSharding._op_sharding = property(lambda self: self._hlo_sharding.to_proto())
_xla.is_op_sharding_fully_replicated = lambda op: HloSharding.from_proto(op).is_replicated()
""",
    "jaxlib/lapack.py": b"""
def potrf_hlo(dtype, a, lower=False, later=potrf_hlo):
  return later(dtype, a, lower=lower, a_shape_vals=tuple(ir.RankedTensorType(a.type).shape))
""",
}


@pytest.fixture
def stand_in(fetcher, server, monkeypatch, tmp_path):
    """Serves upstream's real jaxlib 0.4.13 for the CPU as a stand-in for a build with CUDA."""

    def serve(url, real_tags):
        file = url.rpartition("/")[2]
        _, version, tag = file.removesuffix(".whl").split("-", 2)
        real = f"jaxlib-0.4.13-{real_tags}.whl"
        members = members_of(
            fetcher.fetch(next(f for f in fetcher.indexes.files("jaxlib") if f.file == real))
        )
        inner = version.partition("+")[0] if "win" in tag else version
        files = {
            name.removeprefix("jaxlib-0.4.13.data/purelib/"): data
            for name, data in members.items()
            if ".dist-info/" not in name
        }
        files["jaxlib/version.py"] = files["jaxlib/version.py"].replace(
            b"0.4.13", version.partition("+")[0].encode()
        )
        if inner == "0.4.11":
            files |= {name: files[name] + more for name, more in AS_IN_0_4_11.items()}
        needs = ["scipy>=1.7", "numpy>=1.21", "ml-dtypes>=0.1.0"]
        folder = (server.root / url.removeprefix("https://")).parent
        mirrors = f"https://{url.split('/')[2]}/={server.url}/{url.split('/')[2]}/"
        monkeypatch.setenv("JAXBUILD_MIRRORS", f"{mirrors} {os.environ['JAXBUILD_MIRRORS']}")
        return renamed(make_wheel(folder, "jaxlib", inner, files, tag=tag, requires=needs), version)

    # A stand-in's hash must not be remembered in the cache that the tests share.
    monkeypatch.setattr("jaxbuild.tools.download.fetcher.FIRST_USES", str(tmp_path / "first-uses"))
    return serve


CLOUDHAN = "https://whls.blob.core.windows.net/unstable"


@pytest.mark.registry
@pytest.mark.needs("wine")
def test_win_cuda12_from_a_stand_in_runs_under_wine(jaxbuild, stand_in):
    file = "jaxlib-0.4.11+cuda.cudnn89-cp311-cp311-win_amd64.whl"
    stand_in(f"{CLOUDHAN}/cuda/{file}", "cp311-cp311-win_amd64")
    wanted = ("wheel", "--platform", "win-cuda12", "--python", "3.11", "--prebuilt")

    result = jaxbuild(*wanted, "--conformance", "none", "--json")

    assert result.code == 0, result.out + result.err
    jaxlib = result.json["wheels"][1]
    assert (jaxlib["route"], jaxlib["patches"]) == (
        "repack",
        ["gtsv-layout", "int64-arange", "ml-dtypes-bound", "numpy-bound"],
    )
    assert jaxlib["third_party"].startswith("cloudhan/jax-windows-builder")
    passed = {check["name"] for check in result.json["checks"] if check["status"] == "passed"}
    assert {"cpu:solve", "cpu:random", "cpu:tridiagonal", "patch:int64-arange"} <= passed
    assert {"stand-in:tridiagonal", "patch:gtsv-layout"} <= passed
    assert result.json["evidence"] == "inspected"
    compiling = jaxbuild(*wanted, "--gpu-arch", "sm_86")
    assert compiling.code == 2 and "--prebuilt compiles nothing" in compiling.err


@pytest.mark.registry
@pytest.mark.optin
def test_win_cuda11_from_a_stand_in_is_patched_and_audited(jaxbuild, stand_in):
    file = "jaxlib-0.3.7+cuda11.cudnn82-cp39-none-win_amd64.whl"
    stand_in(f"{CLOUDHAN}/cuda111/{file}", "cp39-cp39-win_amd64")

    result = jaxbuild("wheel", "--platform", "win-cuda11", "--prebuilt", "--no-smoke", "--json")

    assert result.code == 0, result.out + result.err
    assert (result.json["jax"], result.json["python"]) == ("0.3.7", "3.9")
    assert {"gtsv-layout", "int64-arange"} <= set(result.json["wheels"][1]["patches"])


UPSTREAM = "https://storage.googleapis.com/jax-releases"


def list_on_page(page, *urls):
    """As on upstream's page: whole URLs with no hashes, named with their folders."""
    links = (f'<a href="{url}">{url.removeprefix(UPSTREAM + "/")}</a><br>' for url in urls)
    page.write_text("\n".join(links))


@pytest.mark.registry
@pytest.mark.optin
@pytest.mark.parametrize(("cuda", "cudnn"), [("cuda11", "cudnn86"), ("cuda12", "cudnn89")])
def test_an_earlier_release_for_linux_comes_from_a_stand_in_for_upstreams_page(
    jaxbuild, stand_in, cuda, cudnn
):
    tags = "cp311-cp311-manylinux2014_x86_64"
    url = f"{UPSTREAM}/{cuda}/jaxlib-0.4.13+{cuda}.{cudnn}-{tags}.whl"
    list_on_page(stand_in(url, tags).parents[1] / "jax_cuda_releases.html", url)
    wanted = ("wheel", "--platform", f"linux-{cuda}", "--jax", "0.4.13", "--python", "3.11")
    refused = jaxbuild(*wanted)
    assert refused.code == 4 and "--allow-unhashed" in refused.err
    wanted += ("--allow-unhashed", "--conformance", "none")

    result = jaxbuild(*wanted, "--out", "set")

    assert result.code == 0, result.out + result.err
    _, jaxlib = json.loads(Path("set/report.json").read_bytes())["wheels"]
    assert jaxlib["version"].startswith(f"0.4.13+{cuda}.{cudnn}.jb.") and TRUSTED in result.out
    assert f"nvidia-cudnn-cu{cuda[-2:]}==8.9." in Path("set/constraints.txt").read_text()

    unpatched = jaxbuild(*wanted, "--skip-patch", "gtsv-layout", "--json")
    failed = {c["name"]: c["detail"] for c in unpatched.json["checks"] if c["status"] == "failed"}
    assert unpatched.code == 1
    assert "needs operand 3 in column-major order" in failed["stand-in:tridiagonal"]


# Names that other projects' instructions give.
ON_UPSTREAMS_PAGE = [
    "0.3.25+cuda11.cudnn805-cp310",
    "0.3.25+cuda11.cudnn82-cp310",
    "0.4.7+cuda11.cudnn86-cp39",
    "0.4.7+cuda12.cudnn88-cp39",
    "0.4.16+cuda11.cudnn86-cp310",
    "0.4.20+cuda12.cudnn89-cp310",
]


@pytest.mark.registry
@pytest.mark.parametrize(
    ("cuda", "jax", "python", "jaxlib", "patch"),
    [
        ("cuda11", "0.3.25", "3.10", "0.3.25+cuda11.cudnn82", "scipy-bound"),
        ("cuda11", "0.4.8", "3.9", "0.4.7+cuda11.cudnn86", "cuda11-extra"),
        ("cuda12", "0.4.7", "3.9", "0.4.7+cuda12.cudnn88", "cuda12-pip-extra"),
        ("cuda12", "0.4.20", "3.10", "0.4.20+cuda12.cudnn89", "cuda12-pip-extra"),
    ],
)
def test_real_jax_is_paired_with_its_own_jaxlib_on_a_stand_in_for_upstreams_page(
    jaxbuild, stand_in, server, monkeypatch, cuda, jax, python, jaxlib, patch
):
    urls = []
    for name in ON_UPSTREAMS_PAGE:
        version, abi = name.split("-")
        folder = version.partition("+")[2].partition(".")[0]
        tag = f"{abi}-{abi}-manylinux2014_x86_64"
        wheel = make_wheel(server.root / "page" / folder, "jaxlib", version, {}, tag=tag)
        urls.append(f"{UPSTREAM}/{folder}/{wheel.name.replace('+', '%2B')}")
    list_on_page(server.root / "page" / "jax_cuda_releases.html", *urls)
    mirrors = f"{UPSTREAM}/={server.url}/page/ {os.environ['JAXBUILD_MIRRORS']}"
    monkeypatch.setenv("JAXBUILD_MIRRORS", mirrors)
    wanted = ("--platform", f"linux-{cuda}", "--jax", jax, "--python", python, "--allow-unhashed")

    result = jaxbuild("wheel", *wanted, "--dry-run", "--json")

    assert result.code == 0, result.out + result.err
    assert patch in result.json["wheels"][0]["patches"]
    assert result.json["wheels"][1]["version"].startswith(f"{jaxlib}.jb.")
