"""A file is public if a public index listed its URL. A loopback server stands in for that index."""

import pytest

from jaxbuild.formats.artifacts import Artifact
from tests.helpers.demo import write
from tests.helpers.servers import Server
from tests.helpers.wheels import make_wheel
from tests.workflows.index.sets import files_of


@pytest.fixture(autouse=True)
def _default_index(server, monkeypatch):
    monkeypatch.setattr("jaxbuild.tools.download.indexes._default_index", lambda: server.index)
    monkeypatch.delenv("PIP_INDEX_URL")


@pytest.fixture
def private(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("private")) as private:
        yield private


def public_inputs(result):
    assert result.code == 0, result.err
    return {wheel["name"]: wheel["inputs"][0]["public"] for wheel in result.json["wheels"]}


@pytest.mark.slow
def test_each_file_is_as_public_as_the_index_that_lists_it(
    demo, jaxbuild, private, server, tmp_path, monkeypatch
):
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", private.index)
    monkeypatch.setenv("PIP_FIND_LINKS", str(private.root))
    files = {"demo/__init__.py": ""}
    requires = ["engine==1.0", "free", "inhouse"]
    make_wheel(server.files, "demo", "1.0", files, requires=requires, extras=["fast"])
    demo.engine("1.0", folder=private.files)
    make_wheel(server.files, "free", "1", {})
    make_wheel(private.files, "inhouse", "1", {})

    result = demo.build("--json")
    assert public_inputs(result) == {"demo": True, "engine": False}
    dependencies = {found["name"]: found["public"] for found in result.json["dependencies"]}
    assert dependencies == {"free": True, "inhouse": False}

    assert jaxbuild("index", "add", "site", "out").code == 0
    site = tmp_path / "site"
    assert [wheel.name for wheel in site.rglob("*.whl")] == ["engine-1.0-py3-none-any.whl"]
    assert not any(f"{private.url}/".encode() in data for data in files_of(site).values())


def test_a_private_copy_of_a_public_file_keeps_its_url_private(demo, private, monkeypatch):
    demo.release("1.0")
    copy = demo.engine("1.0", folder=private.files)
    write(private.root / "links.html", f'<a href="files/{copy.name}">engine</a>')
    monkeypatch.setenv("PIP_FIND_LINKS", f"{private.url}/links.html")
    result = demo.plan()
    assert result.json["wheels"][1]["inputs"][0]["url"] is None
    assert f"{private.url}/" not in result.out
    assert public_inputs(result) == {"demo": True, "engine": False}


def test_what_a_mirror_of_the_public_index_lists_is_private(demo, private, server, monkeypatch):
    demo.release("1.0")
    private.files = server.files
    private.root = server.root
    monkeypatch.setenv("JAXBUILD_MIRRORS", f"{server.url}/={private.url}/")
    assert public_inputs(demo.plan()) == {"demo": False, "engine": False}


def test_a_locked_file_is_public_once_it_is_found_on_another_host_unless_signed(fetcher, server):
    links = (
        "http://127.0.0.1:9/a-1-py3-none-any.whl",
        "http://127.0.0.1:9/a-2-py3-none-any.whl?token=secret",
    )
    write(server.root / "simple/a/index.html", "".join(f'<a href="{u}">a</a>' for u in links))
    plain = fetcher.located(Artifact("a-1-py3-none-any.whl", None))
    signed = fetcher.located(Artifact("a-2-py3-none-any.whl", None))
    assert (plain.urls, signed.urls) == ((links[0],), (links[1],))
    assert (plain.is_public_at(links[0]), signed.is_public_at(links[1])) == (True, False)
