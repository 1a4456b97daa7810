import io
import os
import stat
import struct
import tracemalloc
import warnings
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version

from jaxbuild.support.errors import BadInput
from jaxbuild.tools.wheels import limits, zip_format
from jaxbuild.tools.wheels.wheel import Wheel
from tests.helpers.wheels import make_wheel, members_of, write_zip

FILES = {"demo/__init__.py": "answer = 42\n", "demo/other.py": "x = 1\n" * 100}
RECORD = "demo-1.0.dist-info/RECORD"
# Where each field lies in an entry of a zip's directory.
FIELDS = {"flags": (8, "<H"), "method": (10, "<H"), "size": (24, "<L"), "offset": (42, "<L")}


@pytest.fixture
def path(tmp_path):
    return make_wheel(tmp_path, "demo", "1.0", FILES)


def refusal(path):
    with pytest.raises(BadInput) as caught, Wheel(path) as wheel:
        wheel.verify()
    assert path.name in caught.value.message
    return caught.value.message


def forge(path, member, field, value):
    data = bytearray(path.read_bytes())
    offset, layout = FIELDS[field]
    struct.pack_into(layout, data, data.rindex(member.encode()) - 46 + offset, value)
    path.write_bytes(data)


def append(path, name, mode=stat.S_IFREG):
    info = zipfile.ZipInfo()
    info.filename = name
    info.external_attr = mode << 16
    with warnings.catch_warnings(action="ignore"), zipfile.ZipFile(path, "a") as archive:
        archive.writestr(info, "x")


def test_a_wheel_gives_its_identity_and_members(tmp_path):
    path = make_wheel(tmp_path / "mes roues é", "De.Mo", "1.0", FILES, tag="py2.py3-none-any")
    with Wheel(path) as wheel:
        wheel.verify()
        assert (wheel.name, wheel.version) == ("de-mo", Version("1.0"))
        assert {str(tag) for tag in wheel.tags} == {"py2-none-any", "py3-none-any"}
        assert wheel.dist_info == "De_Mo-1.0.dist-info"
        assert b"Name: De.Mo" in wheel.metadata
        assert {name: wheel.read(name) for name in wheel.paths()} == members_of(path)
        assert not wheel.mislabelled


def test_a_stream_is_read_only_where_needed(tmp_path):
    class Counted(io.BytesIO):
        total = 0

        def read(self, size=-1):
            data = super().read(size)
            self.total += len(data)
            return data

    path = make_wheel(tmp_path, "demo", "1.0", {**FILES, "big.so": os.urandom(1 << 20)})
    stream = Counted(path.read_bytes())
    with Wheel(Path(path.name), stream=stream) as wheel:
        assert wheel.read("demo/__init__.py") == b"answer = 42\n"
    assert stream.total < 5000


def test_a_label_that_only_the_file_name_has_is_noticed(path):
    with Wheel(path.rename(path.with_name("demo-1.0+cuda12.cudnn88-py3-none-any.whl"))) as wheel:
        assert wheel.mislabelled
        assert str(wheel.version) == "1.0+cuda12.cudnn88"


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("demo-1.1-py3-none-any.whl", "METADATA says 1.0"),
        ("other-1.0-py3-none-any.whl", "holds demo-1.0.dist-info"),
        ("demo-1.0-py3-none-any (1).whl", "not a wheel's file name"),
        ("demo.whl", "not a wheel's file name"),
        ("demo-1.0.tar.gz", "not a wheel's file name"),
    ],
)
def test_a_wrong_file_name_is_refused(path, name, cause):
    assert cause in refusal(path.rename(path.with_name(name)))


@pytest.mark.parametrize(
    ("metadata", "cause"),
    [("Name: other\nVersion: 1.0\n", "says 'other'"), ("Name: demo\n", "no valid version")],
)
def test_wrong_metadata_is_refused(tmp_path, metadata, cause):
    files = {"demo-1.0.dist-info/METADATA": metadata}
    assert cause in refusal(make_wheel(tmp_path, "demo", "1.0", files))


@pytest.mark.parametrize("name", ["METADATA", "WHEEL", "RECORD"])
def test_a_missing_part_of_dist_info_is_named(path, name):
    members = members_of(path)
    del members[f"demo-1.0.dist-info/{name}"]
    assert f"no demo-1.0.dist-info/{name}" in refusal(write_zip(path, members))


def test_what_is_no_zip_is_refused(path):
    path.write_bytes(path.read_bytes()[:-40])
    assert "cut short" in refusal(path)
    path.write_text("<html>Log in</html>")
    assert "not a zip" in refusal(path)
    path.write_bytes(b"")
    assert "not a zip" in refusal(path)
    path.unlink()
    assert "Cannot read" in refusal(path)
    path.mkdir()
    assert "not a file" in refusal(path)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        *[(name, "not a plain path") for name in ("../x", "a/../../x", "/x", "C:/x", "a/c:x")],
        *[(name, "not a plain path") for name in ("a\\..\\x", "a//x", "./x", "a\nb", "../x/")],
        ("demo/other.py", "twice"),
        ("Demo/OTHER.py", "both demo/other.py and Demo/OTHER.py"),
        ("demo", "a file and a folder"),
        ("demo/other.py/x", "a file and a folder"),
        ("second-1.0.dist-info/METADATA", "2 .dist-info folders"),
        ("a" * 2000, "characters long"),
    ],
    ids=lambda text: text[:20],
)
def test_an_unsafe_name_is_refused(path, name, cause):
    append(path, name)
    assert cause in refusal(path)


@pytest.mark.parametrize(("mode", "cause"), [(stat.S_IFLNK, "a link"), (stat.S_IFCHR, "regular")])
def test_links_and_devices_are_refused(path, mode, cause):
    append(path, "demo/odd", mode)
    assert cause in refusal(path)


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("flags", 1, "is encrypted"),
        ("method", zipfile.ZIP_LZMA, "other than deflate"),
        ("size", 10, "expands past its declared size"),
        ("offset", 0, "overlaps"),
    ],
)
def test_a_forged_directory_is_refused(path, field, value, cause):
    forge(path, "demo/other.py", field, value)
    assert cause in refusal(path)


@pytest.mark.parametrize(
    ("limit", "value", "cause"),
    [
        ("MAX_MEMBERS", 4, "more than 4 files"),
        ("MAX_MEMBER_BYTES", 599, "demo/other.py unpacks to more than"),
        ("MAX_TOTAL_BYTES", 700, "it unpacks to more than"),
        ("MAX_HEADER_BYTES", 200, "headers are over"),
    ],
)
def test_each_limit_holds(path, monkeypatch, limit, value, cause):
    monkeypatch.setattr(limits, limit, value)
    assert cause in refusal(path)


def test_a_library_of_several_gigabytes_opens_but_is_never_read_whole(path):
    forge(path, "demo/other.py", "size", 3 << 30)
    with Wheel(path) as wheel, pytest.raises(BadInput, match="read into memory"):
        wheel.read("demo/other.py")


@pytest.mark.parametrize("inflater", [zip_format._inflater, zlib], ids=["fast", "zlib"])
def test_verifying_streams_a_large_member(tmp_path, monkeypatch, inflater):
    monkeypatch.setattr(zip_format, "_inflater", inflater)
    files = {"exact": bytes(4 << 20), "big": bytes(60 << 20) + os.urandom(2 << 20)}
    with Wheel(make_wheel(tmp_path, "demo", "1.0", files)) as wheel:
        tracemalloc.start()
        try:
            wheel.verify()
            assert tracemalloc.get_traced_memory()[1] < 30 << 20
        finally:
            tracemalloc.stop()


def test_verify_names_every_bad_member(path):
    members = members_of(path)
    members["demo-1.0.dist-info/WHEEL"] = members["demo-1.0.dist-info/WHEEL"].replace(b"1", b"2")
    members["demo/extra.py"] = b""
    del members["demo/other.py"]
    members[RECORD] = members[RECORD].replace(b"__init__.py,sha256", b"__init__.py,md5")
    assert refusal(write_zip(path, members)).splitlines()[1:] == [
        "  demo/__init__.py has no sha256 or stronger hash in RECORD",
        "  demo-1.0.dist-info/WHEEL differs from its hash or size in RECORD",
        "  demo/extra.py is not in RECORD",
        "  demo/other.py is in RECORD but missing",
    ]


@pytest.mark.parametrize("row", [b"just,two\n", b"a,sha256=x,many\n", b"\xff,,\n"])
def test_a_malformed_record_is_refused(path, row):
    members = members_of(path)
    assert "RECORD is not" in refusal(write_zip(path, {**members, RECORD: members[RECORD] + row}))


def test_a_record_as_windows_tools_write_it_is_accepted(path):
    members = members_of(path)
    record = members[RECORD].replace(b"/", b"\\").replace(b"\n", b"\r\n") + b"demo/,,\r\n\r\n"
    with Wheel(write_zip(path, {**members, RECORD: record, "demo/": b""})) as wheel:
        assert wheel.record_problems() == []


@given(place=st.floats(0, 1, exclude_max=True), flip=st.integers(1, 255))
def test_any_damaged_byte_is_refused_or_harmless(tmp_path_factory, place, flip):
    path = make_wheel(tmp_path_factory.getbasetemp() / "damaged", "demo", "1.0", FILES)
    members, data = members_of(path), bytearray(path.read_bytes())
    data[int(place * len(data))] ^= flip
    path.write_bytes(data)
    with suppress(BadInput), Wheel(path) as wheel:
        wheel.verify()
        assert {name: wheel.read(name) for name in wheel.paths()} == members
