import base64
import gzip
import hashlib
import os
import random
import shutil
import threading
from dataclasses import replace
from pathlib import Path

import pytest

from jaxbuild.formats.artifacts import Artifact
from jaxbuild.support.errors import DownloadFailed
from jaxbuild.support.parallel import in_parallel
from jaxbuild.support.progress import Progress
from jaxbuild.tools.download.fetcher import Fetcher
from jaxbuild.tools.download.settings import read_settings
from tests.helpers.commands import current_cache
from tests.helpers.servers import Server

DATA = random.Random(0).randbytes(600_000)
SHA256 = hashlib.sha256(DATA).hexdigest()


@pytest.fixture
def artifact(server):
    (server.files / "data-1.tar.gz").write_bytes(DATA)
    return Artifact("data-1.tar.gz", SHA256, (f"{server.url}/files/data-1.tar.gz",))


def changed(fetcher, **settings):
    return Fetcher(replace(read_settings(os.environ), **settings), current_cache(), Progress())


def cut_short(handler):
    handler.answer(200, DATA[:200_000], {"Content-Length": len(DATA)})


def test_a_second_fetch_comes_from_the_cache(fetcher, server, artifact):
    assert fetcher.fetch(artifact).read_bytes() == DATA
    assert changed(fetcher, offline=True).fetch(artifact).read_bytes() == DATA
    assert len(server.requests) == 1


def test_offline_names_what_the_cache_lacks(fetcher, server, artifact):
    with pytest.raises(DownloadFailed, match=r"data-1\.tar\.gz is not in the cache"):
        changed(fetcher, offline=True).fetch(artifact)
    assert server.requests == []


@pytest.mark.parametrize("ranges", [True, False])
def test_a_download_that_is_cut_short_resumes(fetcher, server, artifact, ranges):
    server.ranges, server.faults = ranges, [cut_short]
    assert fetcher.fetch(artifact).read_bytes() == DATA
    assert [headers.get("Range") for _, headers in server.requests] == [None, "bytes=200000-"]


def test_the_next_run_resumes_what_the_last_one_gave_up(fetcher, server, artifact):
    server.faults = [cut_short]
    with changed(fetcher, retries=0) as first, pytest.raises(DownloadFailed):
        first.fetch(artifact)
    assert fetcher.fetch(artifact).read_bytes() == DATA
    assert server.requests[-1][1]["Range"] == "bytes=200000-"


@pytest.mark.parametrize("leftover", [b"wrong", DATA, DATA + b"more"], ids=len)
def test_any_partial_file_ends_in_the_right_one(fetcher, artifact, leftover):
    (current_cache().folder("partial") / SHA256[:32]).write_bytes(leftover)
    assert fetcher.fetch(artifact).read_bytes() == DATA


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_server_is_tried_again_until_the_tries_run_out(fetcher, server, artifact, status):
    server.faults = [lambda handler: handler.answer(status)] * 3
    with pytest.raises(DownloadFailed, match=str(status)):
        fetcher.fetch(artifact)
    assert fetcher.fetch(artifact).read_bytes() == DATA


def test_a_server_that_stalls_is_left(fetcher, server, artifact):
    done = threading.Event()
    server.faults = [lambda handler: (cut_short(handler), done.wait(30))]
    with changed(fetcher, timeout=0.5, retries=4) as impatient:
        assert impatient.fetch(artifact).read_bytes() == DATA
    done.set()


def test_other_bytes_fail_with_both_hashes_and_are_not_cached(fetcher, server, artifact):
    (server.files / artifact.file).write_bytes(b"compressed differently")
    with pytest.raises(DownloadFailed) as caught:
        fetcher.fetch(artifact)
    for fact in (SHA256, hashlib.sha256(b"compressed differently").hexdigest(), artifact.urls[0]):
        assert fact in caught.value.message
    assert not [*current_cache().root.glob("files/*"), *current_cache().root.glob("partial/*")]


def test_a_login_page_with_status_200_is_named(fetcher, server, artifact):
    server.faults = [lambda handler: handler.answer(200, b"<!DOCTYPE html><form>")]
    with pytest.raises(DownloadFailed, match="web page"):
        fetcher.fetch(artifact)


def test_an_archive_that_is_called_gzip_encoded_keeps_its_bytes(fetcher, server, artifact):
    packed = gzip.compress(b"tar")
    server.faults = [lambda handler: handler.answer(200, packed, {"Content-Encoding": "gzip"})]
    fetched = fetcher.fetch(replace(artifact, sha256=hashlib.sha256(packed).hexdigest()))
    assert fetched.read_bytes() == packed


def test_a_damaged_cache_entry_is_fetched_again(fetcher, artifact):
    fetcher.fetch(artifact).write_bytes(DATA[:-1] + b"?")
    assert fetcher.fetch(artifact).read_bytes() == DATA


def test_fetches_of_one_file_at_once_download_it_once(fetcher, server, artifact):
    assert len(set(in_parallel(fetcher.fetch, [artifact] * 8))) == 1
    assert len(server.requests) == 1


def test_a_second_address_is_tried_and_a_mirror_is_honoured(fetcher, server, artifact):
    urls = (f"{server.url}/deleted", "https://example.invalid/data-1.tar.gz")
    with changed(
        fetcher, mirrors=(("https://example.invalid", f"{server.url}/files"),)
    ) as mirrored:
        assert mirrored.fetch(replace(artifact, urls=urls)).read_bytes() == DATA


def test_a_file_without_a_hash_is_never_downloaded(fetcher, server, artifact):
    with pytest.raises(DownloadFailed, match="no sha256"):
        fetcher.fetch(replace(artifact, sha256=None))
    assert server.requests == []


def test_a_login_goes_to_its_own_host_and_not_along_a_redirect(fetcher, server, artifact, tmp_path):
    with Server(tmp_path) as index:
        index.faults = [lambda handler: handler.answer(302, b"", {"Location": artifact.urls[0]})]
        with changed(fetcher, index_url=index.index.replace("//", "//me:p%40ss%C3%A9@", 1)) as user:
            assert user.fetch(replace(artifact, urls=(f"{index.url}/x",))).read_bytes() == DATA
    expected = "Basic " + base64.b64encode("me:p@ssé".encode()).decode()
    assert index.requests[0][1]["Authorization"] == expected
    assert "Authorization" not in server.requests[0][1]


def test_pips_proxy_is_used(fetcher, server, artifact):
    with changed(fetcher, proxy=server.url) as proxied:
        urls = ("http://127.0.0.1:9/files/data-1.tar.gz",)
        assert proxied.fetch(replace(artifact, urls=urls)).read_bytes() == DATA


@pytest.mark.parametrize("ranges", [True, False])
def test_a_part_of_a_file_is_read_by_ranges_if_the_server_can(fetcher, server, artifact, ranges):
    server.ranges = ranges
    with fetcher.open_remote(artifact) as stream:
        stream.seek(1000)
        assert stream.read(200_000) == DATA[1000:201_000]
        stream.seek(-5, 2)
        assert stream.read() == DATA[-5:]
    assert current_cache().holds(SHA256, artifact.file) is not ranges


def test_a_mirror_that_is_a_folder_serves_listings_and_parts_of_files(fetcher, server, artifact):
    mirrors = (("http://127.0.0.1:9/a/", f"{server.files.as_uri()}/"),)
    mirrored = changed(fetcher, mirrors=mirrors, find_links=("http://127.0.0.1:9/a/",))
    with mirrored.open_remote(
        replace(artifact, urls=("http://127.0.0.1:9/a/data-1.tar.gz",))
    ) as file:
        assert file.read() == DATA
    assert [found.file for found in mirrored.indexes.files("data")] == [artifact.file]


def test_a_file_that_no_index_can_list_needs_a_url(fetcher):
    with pytest.raises(DownloadFailed, match="name of a wheel"):
        fetcher.fetch(Artifact("source.tgz", SHA256))


def test_half_an_sdist_is_not_trusted_on_first_use(fetcher, server, artifact):
    whole = shutil.make_archive(server.root / "whole", "gztar", server.files)
    (server.files / artifact.file).write_bytes(Path(whole).read_bytes()[:300_000])
    with pytest.raises(DownloadFailed, match="cut short"):
        fetcher.fetch(replace(artifact, sha256=None, hashed_on_first_use=True))
