import json
import os

import pytest

from jaxbuild.support.errors import BadInput, DownloadFailed
from jaxbuild.support.progress import Progress
from jaxbuild.tools.download.fetcher import Fetcher
from jaxbuild.tools.download.settings import read_settings
from tests.helpers.commands import current_cache
from tests.helpers.demo import write
from tests.helpers.wheels import make_wheel


def listing(fetcher, project, **options):
    settings = read_settings(os.environ, **options)
    with Fetcher(settings, current_cache(), Progress()) as fresh:
        return fresh.indexes.files(project)


def names(files):
    return [file.file for file in files]


def test_the_json_form_gives_hash_python_and_yanking(fetcher, server):
    file = {"filename": "a-1-py3-none-any.whl", "url": "../a-1-py3-none-any.whl"}
    file |= {"hashes": {"sha256": "A" * 64}, "requires-python": ">=3.9", "yanked": "broken"}
    page = json.dumps({"meta": {"api-version": "1.0"}, "name": "a", "files": [file]}).encode()
    kind = {"Content-Type": "application/vnd.pypi.simple.v1+json"}
    server.faults = [lambda handler: handler.answer(200, page, kind)]
    [found] = listing(fetcher, "a", index_url=server.index)
    assert (found.sha256, found.requires_python, found.yanked) == ("a" * 64, ">=3.9", "broken")
    assert found.urls == (f"{server.index}a-1-py3-none-any.whl",)


def test_a_flat_page_and_a_folder_give_only_the_projects_files(fetcher, server, tmp_path):
    links = ("cpu/a-1%2Bcpu-py3-none-any.whl", "a_b-1-py3-none-any.whl", "a-..%2Fx.whl", "x.txt")
    write(server.root / "flat.html", "".join(f'<a href="{link}">get</a>' for link in links))
    make_wheel(tmp_path / "my whéels", "a", "2", {})
    places = [f"{server.url}/flat.html", str(tmp_path / "my whéels")]
    found = listing(fetcher, "a", index_url=server.index, find_links=places)
    assert names(found) == ["a-1+cpu-py3-none-any.whl", "a-2-py3-none-any.whl"]
    assert fetcher.fetch(found[1]).is_file()


def test_a_page_is_asked_for_again_unless_the_server_calls_it_fresh(fetcher, server):
    make_wheel(server.files, "a", "1", {})
    assert len(listing(fetcher, "a", index_url=server.index)) == 1
    make_wheel(server.files, "a", "2", {})
    fresh = {"Cache-Control": "max-age=600"}
    server.faults = [lambda handler: handler.answer(200, server.body("/simple/a/"), fresh)]
    for _ in range(2):
        assert len(listing(fetcher, "a", index_url=server.index)) == 2
    assert len(server.requests) == 2


def test_a_damaged_cached_page_is_fetched_again(fetcher, server):
    make_wheel(server.files, "a", "1", {})
    before = listing(fetcher, "a", index_url=server.index)
    for damage in ("{", "[1]", '{"a": 1}'):
        next(current_cache().folder("listings").iterdir()).write_text(damage)
        assert listing(fetcher, "a", index_url=server.index) == before


def test_a_login_page_is_not_taken_for_an_empty_index(fetcher, server):
    server.faults = [lambda handler: handler.answer(200, b'<form><input type="password">')]
    with pytest.raises(DownloadFailed, match="login page"):
        listing(fetcher, "a", index_url=server.index)


def test_pips_settings_are_read_in_pips_order(tmp_path):
    config = write(
        tmp_path / "pip.conf",
        """\
        [global]
        index-url = http://127.0.0.1:1/global
        proxy = http://127.0.0.1:2
        extra_index_url =
            http://127.0.0.1:3/%41
            http://127.0.0.1:4/b
        [install]
        index-url = http://127.0.0.1:1/install
        """,
    )
    environ = {"PIP_CONFIG_FILE": str(config), "PIP_DEFAULT_TIMEOUT": "7"}
    settings = read_settings(environ)
    assert settings.index_url == "http://127.0.0.1:1/install"
    assert settings.extra_index_urls == ("http://127.0.0.1:3/%41", "http://127.0.0.1:4/b")
    assert (settings.proxy, settings.timeout) == ("http://127.0.0.1:2", 7)
    environ["PIP_INDEX_URL"] = "http://127.0.0.1:1/variable"
    assert read_settings(environ).index_url == "http://127.0.0.1:1/variable"
    assert read_settings(environ, "http://127.0.0.1:1/flag").index_url == "http://127.0.0.1:1/flag"


@pytest.mark.parametrize(
    "address", ["no such folder", "ftp://x/", "http://me:pa/ss@[x/", "http://"]
)
def test_a_wrong_address_is_refused_without_showing_a_password(address):
    with pytest.raises(BadInput) as caught:
        read_settings({"PIP_CONFIG_FILE": os.devnull}, address)
    assert "pa/ss" not in caught.value.message
