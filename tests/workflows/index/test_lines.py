"""Which sets `index lines` names, and what it prints. test_locks.py runs the installers."""

import base64
import json
import shlex
import shutil
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from jaxbuild.workflows.index import pages
from tests.workflows.index.projects import LINUX, LINUX_ARM, MAC, WINDOWS, versions_in
from tests.workflows.index.sets import depend_on, edit_report, make_set

STORED = Path(__file__).parents[2] / "compatibility"
TOOLS = ("pip", "uv", "poetry", "pixi")


@pytest.fixture
def site(server):
    return server.root / "the site é"


@pytest.fixture
def url(server):
    return f"{server.url}/the%20site%20%C3%A9/"


@pytest.fixture(params=["folder", "url"])
def lines(request, jaxbuild, site, url):
    where = [site, "--url", url] if request.param == "folder" else [url]
    return lambda *options: jaxbuild("index", "lines", *where, "--json", *options)


def chosen(result):
    """The sets' names, without their builds."""
    return [name.rpartition("-")[0] for name in result.json["sets"]]


def pinned_on(result, system, python):
    there = system | {"python_version": python}
    pins = map(Requirement, shlex.split(result.json["steps"][-1]["text"])[2:])
    held = [pin for pin in pins if not pin.marker or pin.marker.evaluate(there)]
    assert len(held) == len({pin.name for pin in held})
    return {pin.name: str(pin.specifier).lstrip("=") for pin in held}


def test_add_prints_a_line_for_each_set_that_can_be_installed(add, jaxbuild, site, tmp_path):
    good, yanked = make_set(tmp_path), make_set(tmp_path, "0.7.1")
    add(yanked)
    jaxbuild("index", "yank", site, "*", "--reason", "wrong")
    folders = (good, yanked, make_set(tmp_path, "0.7.0", failed=True), "--url", "https://a.example")
    line = (
        "pip install --extra-index-url https://a.example/linux-cpu/simple/ "
        '"jax==0.7.2+jb.1.p00000001" "jaxlib===0.7.2"'
    )
    assert [text for text in add(*folders).out.splitlines() if "pip " in text] == [line]
    results = add(*folders, "--json").json["results"]
    assert [result["install"] for result in results] == [line, None, None]


def test_it_takes_the_newest_release_that_has_all_that_is_asked(add, lines, tmp_path):
    add(
        *(make_set(tmp_path, release) for release in ("0.7.2", "0.10.0", "0.11.0.dev20260101")),
        make_set(tmp_path, "0.7.2", platform="mac-arm64-cpu"),
        make_set(tmp_path, "0.7.0", python="3.12"),
    )
    both = ["linux-cpu/0.7.2-cp311", "mac-arm64-cpu/0.7.2-cp311"]
    assert chosen(lines()) == ["linux-cpu/0.10.0-cp311"]
    assert chosen(lines("--jax", "nightly")) == ["linux-cpu/0.11.0.dev20260101-cp311"]
    assert chosen(lines("--jax", "v0.7.2")) == both
    assert chosen(lines("--platform", "macos-arm64-cpu", "--platform", "linux-cpu")) == both
    assert chosen(lines("--python", "3.12")) == ["linux-cpu/0.7.0-cp312"]
    refused = lines("--jax", "0.10.0", "--platform", "linux-cpu", "--platform", "mac-arm64-cpu")
    assert refused.code == 2
    assert "mac-arm64-cpu, Python 3.11: 0.7.2" in refused.json["error"]["remedy"]


def test_it_follows_a_rebuild_and_never_offers_a_yanked_or_failed_set(
    add, lines, jaxbuild, site, tmp_path
):
    first, second = make_set(tmp_path, label="jb.9.p1"), make_set(tmp_path, label="jb.10.p1")
    add(first, second, make_set(tmp_path, "0.8.0", failed=True))
    assert pinned_on(lines("--tool", "uv"), LINUX, "3.11") == versions_in(second)
    jaxbuild("index", "yank", site, *lines().json["sets"], "--reason", "wrong")
    assert pinned_on(lines("--tool", "uv"), LINUX, "3.11") == versions_in(first)
    assert lines("--jax", "0.8.0").code == 2

    front_page = (site / "index.html").read_bytes()
    jaxbuild("index", "yank", site, "*", "--reason", "wrong")
    (site / "index.html").write_bytes(front_page)  # As a cache may still have it.
    assert lines().code == 2


def test_the_front_pages_lines_follow_the_other_sets_of_their_release(
    add, jaxbuild, site, tmp_path
):
    add(make_set(tmp_path))
    (script,) = site.glob("records/linux-cpu/*.js")
    add(make_set(tmp_path, platform="mac-arm64-cpu"))
    assert "mac-arm64-cpu/simple/" in script.read_text()
    jaxbuild("index", "yank", site, "mac-*", "--reason", "wrong")
    right = script.read_text()
    assert "mac-arm64-cpu/simple/" not in right

    script.write_text(right.replace("pip install", "pip damaged"))
    assert jaxbuild("index", "verify", site).code == 1
    jaxbuild("index", "refresh", site)
    assert script.read_text() == right


def test_every_machine_meets_the_markers_of_exactly_one_set(add, jaxbuild, site, tmp_path):
    systems = {
        "linux-cuda12": LINUX,
        "linux-aarch64-cpu": LINUX_ARM,
        "mac-arm64-cpu": MAC,
        "win-cpu": WINDOWS,
    }
    folders = {}
    for number, platform in enumerate(systems):
        for python in ("3.9", "3.11"):
            labels = {"label": f"jb.1.p{number}", "jaxlib_label": f"jb.1.p{number}.{python}"}
            folders[platform, python] = make_set(
                tmp_path, platform=platform, python=python, **labels
            )
    assert add(*folders.values()).code == 0
    result = jaxbuild("index", "lines", site, "--tool", "uv", "--json")
    nearest = {"3.8": "3.9", "3.9": "3.9", "3.10": "3.9", "3.11": "3.11", "3.14": "3.11"}
    elsewhere = {"sys_platform": "freebsd14", "platform_machine": "amd64"}
    for platform, system in (*systems.items(), ("linux-cuda12", elsewhere)):
        for python, built in nearest.items():
            assert pinned_on(result, system, python) == versions_in(folders[platform, built])


@pytest.mark.parametrize(
    ("rival", "option", "value"),
    [
        ({"platform": "linux-cuda12"}, "--platform", "linux-cpu"),
        ({"python": "3.13t"}, "--python", "3.13"),
    ],
)
def test_sets_that_no_marker_tells_apart_cannot_share_a_lock(
    add, jaxbuild, site, tmp_path, rival, option, value
):
    add(make_set(tmp_path, python="3.13"), make_set(tmp_path, **{"python": "3.13"} | rival))
    command = ("index", "lines", site, "--url", "https://a.example", "--json")
    assert len(jaxbuild(*command).json["steps"]) == 2
    for tool in TOOLS[1:]:
        refused = jaxbuild(*command, "--tool", tool)
        assert refused.code == 2
        assert option in refused.json["error"]["remedy"]
        assert chosen(jaxbuild(*command, "--tool", tool, option, value)) == [
            "linux-cpu/0.7.2-cp313"
        ]


def test_the_tested_dependencies_are_held_unless_that_is_turned_off(add, lines, tmp_path):
    folder = make_set(tmp_path)
    add(folder)
    depend_on(folder, numpy="1.0", ours="2.0")
    edit_report(folder, lambda report: report.update(packages=["Ours[all] @ <private URL>"]))
    assert add(folder, "--json").json["results"][0]["outcome"] == "updated"
    for tool in TOOLS:
        held = "--constraint" if tool == "pip" else "numpy"
        assert held in lines("--tool", tool).out
        assert "ours" not in lines("--tool", tool).out
        assert held not in lines("--tool", tool, "--no-constraints").out


def test_a_set_with_no_patches_says_so(add, lines, tmp_path):
    add(make_set(tmp_path, label=None))
    assert "has no patches" in lines().json["notes"][0]


def test_a_wheel_from_another_index_than_the_default_one_is_locked_from_this_index(
    add, lines, server, tmp_path, monkeypatch
):
    monkeypatch.setattr("jaxbuild.formats.privacy._shipped", lambda _: (f"{server.url}/",))
    add(make_set(tmp_path, upstream=server))
    text = lines("--tool", "uv").json["steps"][0]["text"]
    assert list(tomllib.loads(text)["tool"]["uv"]["sources"]) == ["jax", "jaxlib"]


def test_without_a_url_the_lines_name_the_folder_which_poetry_cannot_read(
    add, jaxbuild, site, tmp_path
):
    add(make_set(tmp_path))
    first = jaxbuild("index", "lines", site, "--tool", "uv", "--json")
    assert "--url" in first.err
    command = first.json["steps"][0]["text"].splitlines()[0].removeprefix("# From: jaxbuild ")
    assert site.as_uri() in command
    assert jaxbuild(*command.split(), "--json").json == first.json
    assert jaxbuild("index", "lines", site, "--tool", "poetry").code == 2


def test_credentials_are_sent_and_never_printed(add, jaxbuild, server, url, tmp_path):
    secret = url.replace("//", "//robot:hunter2@") + "index.html?token=hunter2"
    results = [add(make_set(tmp_path), "--url", secret)]
    results += [jaxbuild("index", "lines", secret, "--tool", tool) for tool in TOOLS]
    assert all(f"{url}linux-cpu/simple/" in result.out for result in results)
    login = f"Basic {base64.b64encode(b'robot:hunter2').decode()}"
    assert {headers["Authorization"] for _, headers in server.requests} == {login}
    for wrong in (secret.replace("site", "sight"), secret.replace("hunter2", "hunter2/x", 1)):
        results.append(jaxbuild("index", "lines", wrong))
        assert results[-1].code == 2
    assert not [result for result in results if "hunter2" in result.out + result.err]


def test_a_url_stays_text_in_a_shell_and_in_toml(add, jaxbuild, site, tmp_path):
    add(make_set(tmp_path))
    url = "https://a.example/$(x) `y`;\"'\\&!é"
    index = "https://a.example/%24%28x%29%20%60y%60%3B%22%27%5C%26%21%C3%A9/linux-cpu/simple/"
    for tool in TOOLS:
        result = jaxbuild("index", "lines", site, "--url", url, "--tool", tool, "--json")
        step = result.json["steps"][0]
        parsed = tomllib.loads(step["text"]) if step["file"] else shlex.split(step["text"])
        assert f'"{index}"' in json.dumps(parsed)
    assert jaxbuild("index", "lines", site, "--url", "https://a.example$(x)/").code == 2


@pytest.mark.parametrize("text", ["linux-cpu", "0.7.2+jb.1.p00000001", "numpy", "1.25"])
def test_a_record_cannot_put_a_command_in_the_lines(add, lines, site, tmp_path, text):
    add(depend_on(make_set(tmp_path), numpy="1.25"))
    (record,) = site.glob("records/*/*.json")
    record.write_text(record.read_text().replace(f'"{text}"', f'"{text}$(x)"'))
    assert lines("--tool", "uv").code == 2


@pytest.mark.parametrize("page", [None, "<html>Log in</html>"])
def test_a_place_that_is_no_index_is_refused(lines, site, page):
    site.mkdir()
    if page:
        (site / "index.html").write_text(page)
    refused = lines()
    assert refused.code == 2
    assert "is not an index" in refused.json["error"]["message"]


def test_a_malformed_file_url_is_refused(jaxbuild):
    assert jaxbuild("index", "lines", "file://[site").code == 2


def test_it_finds_a_release_that_a_large_front_page_leaves_out(add, lines, tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "_MOST_SETS_AT_FIRST", 1)
    add(*(make_set(tmp_path, f"0.7.{number}") for number in range(3)))
    assert chosen(lines("--jax", "0.7.0")) == ["linux-cpu/0.7.0-cp311"]


def test_it_reads_an_index_that_the_first_release_wrote(lines, site, url):
    shutil.copytree(STORED / "schema-1/site", site)
    assert lines().json["steps"][0]["text"] == (
        f"pip install --extra-index-url {url}linux-gadget/simple/ "
        '"gadget[fast]==1.0+jb.1.p2aa0589f" "engine===1.0"'
    )
