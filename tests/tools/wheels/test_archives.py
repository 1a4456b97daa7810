import gzip
import io
import os
import stat
import tarfile
import zipfile
from pathlib import Path

import pytest

from jaxbuild.support.errors import BadInput
from jaxbuild.tools.wheels import archives, limits
from jaxbuild.tools.wheels.archives import files_in, unpack

TYPES = {
    "file": (tarfile.REGTYPE, stat.S_IFREG | 0o600),
    "program": (tarfile.REGTYPE, stat.S_IFREG | 0o4777),
    "symlink": (tarfile.SYMTYPE, stat.S_IFLNK),
    "hardlink": (tarfile.LNKTYPE, 0),
    "pipe": (tarfile.FIFOTYPE, stat.S_IFIFO),
}
TREE = [
    ("top/é.txt", "file", "text"),
    ("top/bin/run", "program", "#!"),
    ("top/bin/link", "symlink", "../é.txt"),
    ("top/tools", "symlink", "bin"),
]
posix_only = pytest.mark.skipif(os.name == "nt", reason="needs modes and links")


def make_tar(path, members, **options):
    with tarfile.open(path, "w:gz", **options) as archive:
        for name, kind, text in members:
            info = tarfile.TarInfo(name)
            info.type, info.mode = TYPES[kind]
            if info.isreg():
                info.size = len(text.encode())
            else:
                info.linkname = text
            archive.addfile(info, io.BytesIO(text.encode()))
    return path


def make_zip(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, kind, text in members:
            info = zipfile.ZipInfo(name)
            info.external_attr = TYPES[kind][1] << 16
            archive.writestr(info, text)
    return path


@pytest.fixture(params=[make_tar, make_zip])
def make(request, tmp_path):
    return lambda members: request.param(tmp_path / "source", members)


def refusal(archive):
    folder = archive.parent / "out"
    with pytest.raises(BadInput) as caught:
        unpack(archive, folder)
    assert [path for path in archive.parent.rglob("*") if path not in (archive, folder)] == []
    return caught.value.message


@posix_only
def test_an_archive_unpacks_with_its_programs_and_inner_links(make, tmp_path):
    top = unpack(make(TREE), tmp_path / "out")
    assert list((tmp_path / "out").iterdir()) == [top] == [tmp_path / "out/top"]
    assert (top / "tools").is_symlink()
    assert (top / "tools/link").read_text() == "text"
    modes = [stat.S_IMODE((top / name).stat().st_mode) for name in ("é.txt", "bin/run")]
    assert modes == [0o644, 0o755]


def test_links_become_copies_where_the_user_may_not_make_them(make, tmp_path, monkeypatch):
    def forbidden(*_, **__):
        raise PermissionError

    monkeypatch.setattr(Path, "symlink_to", forbidden)
    top = unpack(make(TREE), tmp_path / "out")
    assert (top / "tools/link").read_text() == "text"


def test_a_tar_as_git_and_gnu_tar_write_it(tmp_path):
    members = [("./top/a", "file", "text"), ("./top/b", "hardlink", "./top/a")]
    archive = make_tar(tmp_path / "source", members, pax_headers={"comment": "0" * 40})
    assert (unpack(archive, tmp_path / "out") / "b").read_text() == "text"


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ([("top/../../x", "file", "")], "not a plain path"),
        ([("/x", "file", "")], "not a plain path"),
        ([("top/É.TXT", "file", "")], "it has both"),
        ([("other/x", "file", "")], "exactly one folder"),
        ([("top/pipe", "pipe", "")], "not a regular file"),
        ([("top/out", "symlink", "../x")], "leads out"),
        ([("top/out", "symlink", "/x")], "leads out"),
        ([("beside", "symlink", "top")], "leads out"),
        ([("top/tools/x", "file", "")], "a file and a folder"),
        pytest.param(
            [("top/out", "symlink", "here/.."), ("top/here", "symlink", ".")],
            "top/out leads out",
            marks=posix_only,
        ),
    ],
)
def test_an_unsafe_archive_leaves_nothing(make, members, cause):
    assert cause in refusal(make(TREE + members))


def test_a_hard_link_must_lead_to_an_earlier_file(tmp_path):
    archive = make_tar(tmp_path / "source", [*TREE, ("top/x", "hardlink", "../source")])
    assert "not lead to" in refusal(archive)


def test_expansion_is_limited(make, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TOTAL_BYTES", 1000)
    assert "unpacks to more than" in refusal(make([(f"top/{n}", "file", "x" * 600) for n in "ab"]))


def test_a_huge_tar_header_is_not_read(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_HEADER_BYTES", 1000)
    archive = make_tar(tmp_path / "source", TREE, pax_headers={"comment": "x" * 2000})
    assert "headers are over" in refusal(archive)


@pytest.mark.parametrize("end", [4, 100, -4])
def test_a_truncated_archive_is_refused(make, end):
    archive = make(TREE)
    archive.write_bytes(archive.read_bytes()[:end])
    assert "cut short" in refusal(archive)


def test_an_endless_chain_of_tar_headers_is_refused(tmp_path):
    header = tarfile.TarInfo.create_pax_global_header({"comment": "x"})
    (tmp_path / "source").write_bytes(gzip.compress(header * 5000))
    assert "damaged" in refusal(tmp_path / "source")


def test_what_is_no_archive_is_refused(tmp_path):
    assert "Cannot read" in refusal(tmp_path / "source")
    (tmp_path / "source").write_text("<html>Log in</html>")
    assert "neither a tar.gz nor a zip" in refusal(tmp_path / "source")


def test_an_sdist_is_read_without_its_top_folder_or_its_links(make):
    assert files_in(make(TREE)) == {"é.txt": b"text", "bin/run": b"#!"}


def test_an_sdist_that_would_fill_the_memory_is_refused(make, monkeypatch):
    monkeypatch.setattr(archives, "MAX_READ_BYTES", 5)
    with pytest.raises(BadInput, match="an sdist's limit"):
        files_in(make(TREE))
