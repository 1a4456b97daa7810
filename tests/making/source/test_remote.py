"""Real Bazel with a remote cache, and with remote execution."""

import os
import zipfile

import pytest

from tests.helpers.miniature import describe_library
from tests.making.source.farms import buildgrid, http_cache

pytestmark = [pytest.mark.registry, pytest.mark.needs("g++")]


def files_holding(secret, folder):
    paths = (os.path.join(at, name) for at, _, names in os.walk(folder) for name in names)  # noqa: PTH118
    found = []
    for path in filter(os.path.isfile, paths):
        with open(path, "rb") as stream:  # noqa: PTH123
            found += [path] if secret.encode() in stream.read() else []
    return found


def test_an_empty_local_cache_is_filled_from_the_remote_one_and_no_secret_is_kept(
    miniature, bazel, jaxbuild, tmp_path, monkeypatch
):
    monkeypatch.setenv("A_TOKEN", "s3cr3t-in-the-environment")
    arguments = [*miniature("E").recipe(), "--bazel", bazel, "--no-smoke", "--json"]
    arguments.append("--bazel-option=--remote_header=X-Key=s3cr3t-header")
    with http_cache("builder:s3cr3t/p@ss") as port:
        arguments += ["--remote-cache", f"http://builder:s3cr3t%2Fp%40ss@127.0.0.1:{port}"]
        results = []
        for machine in ("first", "second"):
            monkeypatch.setenv("JAXBUILD_CACHE", str(tmp_path / machine / "cache"))
            monkeypatch.delenv("JAXBUILD_OUTPUT_ROOT", raising=False)
            results.append(jaxbuild(*arguments, "--out", tmp_path / machine / "set"))

    first, second = (result.json["wheels"][0] for result in results)
    assert "remote cache hit" not in first["source"]["actions"]
    actions = second["source"]["actions"]
    assert actions["remote cache hit"] >= 0.9 * sum(actions.values()) > 20
    assert f"{actions['remote cache hit']} remote cache hit" in results[1].err
    assert (first["file"], first["sha256"]) == (second["file"], second["sha256"])
    assert not any("s3cr3t" in result.out + result.err for result in results)
    assert files_holding("s3cr3t", tmp_path) == []
    with zipfile.ZipFile(tmp_path / "second/set" / second["file"]) as wheel:
        assert not any(b"s3cr3t" in wheel.read(name) for name in wheel.namelist())


@pytest.mark.optin
@pytest.mark.needs("apt-get", "dpkg")
def test_buildgrid_runs_every_action(miniature, bazel, fetcher, jaxbuild, tmp_path):
    arguments = [*miniature("E").recipe(), "--bazel", bazel, "--json", "--out", "set"]
    (tmp_path / "farm").mkdir()
    with buildgrid(tmp_path / "farm", fetcher) as address:
        result = jaxbuild(*arguments, "--remote-executor", address)

    assert result.code == 0, result.out + result.err
    (wheel,) = result.json["wheels"]
    assert list(wheel["source"]["actions"]) == ["remote"]
    assert describe_library(tmp_path / "set" / wheel["file"], tmp_path)["upstream"] == "1"
