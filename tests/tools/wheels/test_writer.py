import base64
import hashlib
import io
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from hypothesis import given
from hypothesis import strategies as st
from installer.sources import WheelFile
from packaging.version import Version
from uv import find_uv_bin

from jaxbuild.formats.catalog.patches import Patch, PatchFile
from jaxbuild.support.errors import BadInput
from jaxbuild.support.files import sha256_of
from jaxbuild.tools.patching.file_trees import Content
from jaxbuild.tools.wheels import zip_format
from jaxbuild.tools.wheels.provenance import (
    WRITER_FORMAT,
    Provenance,
    labelled,
    patches_in,
    with_version,
)
from jaxbuild.tools.wheels.wheel import Wheel
from jaxbuild.tools.wheels.writer import rewrite_wheel
from tests.helpers.wheels import make_wheel, members_of, record_of, write_zip

VERSION = Version("1.0+jb.1.p0123abcd")
INFO = f"demo-{VERSION}.dist-info"
FILES = {
    "demo/__init__.py": "answer = 41\n",
    "demo/données, v2.txt": "été\n" * 500,
    "demo/tool": "#!/bin/sh\n",
    "demo-1.0.data/purelib/spare.py": "",
}
FIX = {"demo/__init__.py": Content(b"answer = 42\n")}


def patch(name, **fields):
    edit = {"kind": "requirements", "target": "demo", "versions": "*", "require": ["a"]}
    spec = PatchFile.model_validate({"schema": 1, "summary": "Mends", "edits": [edit], **fields})
    return Patch(name, Path(), spec)


def rewrite(path, changes=FIX, version=VERSION, patches=(), **options):
    out = path.parent / "out" / with_version(path.name, version)
    provenance = Provenance(((path.name, "ab" * 32),), tuple(patches))
    with Wheel(path) as wheel:
        sha256 = rewrite_wheel(
            wheel, out, version=version, changes=changes, provenance=provenance, **options
        )
    assert sha256 == sha256_of(out)
    with WheelFile.open(out) as wheel:
        wheel.validate_record()
    return out


def infos(path):
    with zipfile.ZipFile(path) as archive:
        return {info.filename: info for info in archive.infolist()}


def rezip(path, level=None, members=None, **attributes):
    """The same wheel as a streaming tool on another host might write it: with data descriptors."""

    class Unseekable(io.BytesIO):
        def seek(self, *_):
            raise OSError

    stream = Unseekable()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, data in (members or members_of(path)).items():
            info = zipfile.ZipInfo(name)
            for key, value in attributes.items():
                setattr(info, key, value)
            archive.writestr(info, data, zipfile.ZIP_DEFLATED, level)
    path.write_bytes(stream.getvalue())
    return path


def install(tool, wheel, target):
    start = [sys.executable, "-m", "pip"] if tool == "pip" else [find_uv_bin(), "pip"]
    options = ["--no-compile"] if tool == "pip" else ["--python", sys.executable]
    command = [*start, "install", "--no-index", "--no-cache-dir", *options, "--target", target]
    subprocess.run([*command, wheel], check=True, capture_output=True)


@pytest.fixture
def path(tmp_path):
    return make_wheel(tmp_path, "demo", "1.0", FILES)


def test_the_version_changes_everywhere_together_and_record_comes_last(path):
    write_zip(path, {**members_of(path), "demo-1.0.dist-info/RECORD.jws": b"signature"})
    members = members_of(rewrite(path))
    assert list(members)[3:] == [
        f"demo-{VERSION}.data/purelib/spare.py",
        f"{INFO}/METADATA",
        f"{INFO}/WHEEL",
        f"{INFO}/sboms/jaxbuild.cdx.json",
        f"{INFO}/RECORD",
    ]
    assert f"\nVersion: {VERSION}\n".encode() in members[f"{INFO}/METADATA"]


def test_changed_metadata_is_relabelled_in_its_header_only(path):
    metadata = "Metadata-Version: 2.1\r\nName: demo\r\nVersion: {}\r\n\r\nVersion: 1.0\r\n"
    changes = {"demo-1.0.dist-info/METADATA": Content(metadata.format("1.0").encode())}
    members = members_of(rewrite(path, changes))
    assert members[f"{INFO}/METADATA"] == metadata.format(VERSION).encode()


@pytest.mark.parametrize("tool", ["pip", "uv"])
@pytest.mark.parametrize("zip64", [False, True])
def test_a_mislabelled_wheel_is_mended_so_that_it_installs(
    path, tmp_path, monkeypatch, tool, zip64
):
    if zip64:
        monkeypatch.setattr(zip_format, "ZIP64_BYTES", 20)
    path = rezip(path).rename(path.with_name("demo-1.0+cuda12-py3-none-any.whl"))
    version = labelled(Version("1.0+cuda12"), 1, [])
    out = rewrite(path, version=version)
    assert (b"PK\x06\x06" in out.read_bytes()) == zip64
    install(tool, out, tmp_path / "site")
    assert (tmp_path / "site/demo/__init__.py").read_text() == "answer = 42\n"
    assert (tmp_path / "site/demo/données, v2.txt").is_file()
    assert (tmp_path / "site/spare.py").is_file()
    assert (tmp_path / f"site/demo-{version}.dist-info").is_dir()


def test_untouched_members_are_not_recompressed_and_new_ones_are_stored(path):
    out = rewrite(rezip(path, level=0))
    name = "demo/données, v2.txt"
    with Wheel(path) as before, Wheel(out) as after:
        assert list(after.stored(name)) == list(before.stored(name))
    changed = infos(out)["demo/__init__.py"]
    assert (changed.compress_type, changed.date_time) == (zipfile.ZIP_STORED, (1980, 1, 1, 0, 0, 0))


@pytest.mark.parametrize(
    ("name", "content", "mode"),
    [
        ("demo/tool", None, 0o755),
        ("demo/tool", Content(b"edited"), 0o755),
        ("demo/tool", Content(b"edited", executable=False), 0o644),
        ("demo/new", Content(b"#!"), 0o644),
        ("demo/new", Content(b"", executable=True), 0o755),
    ],
)
def test_modes_are_kept_unless_a_change_says_otherwise(path, name, content, mode):
    out = rewrite(path, {name: content} if content else FIX)
    assert infos(out)[name].external_attr >> 16 == 0o100000 | mode
    with Wheel(out) as wheel:
        assert wheel.is_executable(name) == (mode == 0o755)


def test_a_bad_input_is_refused_by_member_and_an_earlier_output_stays(path):
    out = rewrite(path)
    before = out.read_bytes()
    write_zip(path, {**members_of(path), "demo/__init__.py": b"answer = 43\n", "stray": b""})
    with pytest.raises(BadInput, match=r"demo/__init__\.py differs.*\n  stray is not in RECORD"):
        rewrite(path)
    assert (list(out.parent.iterdir()), out.read_bytes()) == ([out], before)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"../outside": Content(b"")}, "not a plain path"),
        ({"demo/TOOL": Content(b"")}, "both demo/tool and demo/TOOL"),
        ({"demo-1.0.dist-info/RECORD": Content(b"")}, "jaxbuild writes itself"),
        ({"demo-1.0.dist-info/METADATA": None}, "has no demo-"),
        ({"demo-1.0.dist-info/METADATA": Content(b"Name: x\nVersion: 1\n")}, "says 'x'"),
    ],
)
def test_changes_that_would_break_the_wheel_write_nothing(path, changes, cause):
    with pytest.raises(BadInput, match=cause):
        rewrite(path, changes)
    assert not list(path.parent.glob("out/*"))


def test_a_wheel_built_on_any_host_has_one_canonical_form(tmp_path):
    linux = make_wheel(tmp_path / "linux", "demo", "1.0", FILES)
    record = "demo-1.0.dist-info/RECORD"
    members = {
        name: data.replace(b"\n", b"\r\n") if ".dist-info" in name else data
        for name, data in reversed(members_of(linux).items())
        if name != record
    }
    members[record] = record_of(members, record)
    windows = write_zip(tmp_path / "windows" / linux.name, members)
    rezip(windows, level=1, create_system=0, external_attr=0o100666 << 16)
    first, second = (rewrite(path, canonical=True) for path in (linux, windows))
    assert first.read_bytes() == second.read_bytes()
    assert infos(second)["demo/tool"].external_attr >> 16 == 0o100755


def test_other_bytes_need_another_writer_format(path):
    out = rewrite(path, patches=[patch("fix")], canonical=True)
    assert (WRITER_FORMAT, sha256_of(out)[:16]) == (1, "6b80bc1cd259a4a7")


def test_the_sbom_is_valid_and_names_inputs_and_patches_but_no_secret(path):
    patches = [patch("fix", upstream="https://me:secret@example.org/a b"), patch("other")]
    text = members_of(rewrite(path, patches=patches))[f"{INFO}/sboms/jaxbuild.cdx.json"].decode()
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(text) is None
    (ancestor,) = json.loads(text)["metadata"]["component"]["pedigree"]["ancestors"]
    assert (ancestor["name"], ancestor["hashes"][0]["content"]) == (path.name, "ab" * 32)
    assert patches_in(text) == ["fix", "other"]
    assert "secret" not in text


def test_earlier_sboms_are_kept(tmp_path):
    path = make_wheel(tmp_path, "demo", "1.0", {"demo-1.0.dist-info/sboms/theirs.json": "{}"})
    once = rewrite(path, patches=[patch("first")])
    twice = rewrite(once, version=Version("1.0+jb.2.p0123abcd"), patches=[patch("second")])
    sboms = {Path(n).name: patches_in(d) for n, d in members_of(twice).items() if "sboms" in n}
    assert sboms == {
        "theirs.json": [],
        "jaxbuild.cdx.json": ["first"],
        "jaxbuild-2.cdx.json": ["second"],
    }


NAMES = st.text('abé中 ,"#', min_size=1, max_size=3).map("demo/{}.bin".format)
DATA = st.builds(bytes.__mul__, st.binary(max_size=40), st.sampled_from([1, 300]))


@given(
    files=st.dictionaries(NAMES, DATA, max_size=6),
    added=st.dictionaries(NAMES, DATA, max_size=3),
    deleted=st.integers(0, 2),
    canonical=st.booleans(),
    streamed=st.booleans(),
)
def test_any_rewritten_wheel_is_valid_and_keeps_its_untouched_members(
    tmp_path_factory, files, added, deleted, canonical, streamed
):
    path = make_wheel(tmp_path_factory.getbasetemp() / "any", "demo", "1.0", files)
    changes = dict.fromkeys(list(files)[:deleted]) | {n: Content(d) for n, d in added.items()}
    out = rewrite(rezip(path) if streamed else path, changes, canonical=canonical)
    expected = dict(list(files.items())[deleted:]) | added
    assert {n: data for n, data in members_of(out).items() if n.startswith("demo/")} == expected


@pytest.mark.optin
def test_more_members_than_a_plain_zip_can_count(tmp_path):
    path = make_wheel(tmp_path, "demo", "1.0", {f"demo/{n}": "" for n in range(70_000)})
    with Wheel(path) as wheel:
        out = tmp_path / with_version(path.name, VERSION)
        rewrite_wheel(wheel, out, version=VERSION, changes={}, provenance=Provenance((), ()))
    assert len(infos(out)) == 70_004


@pytest.mark.optin
def test_a_member_past_four_gigabytes(path):
    members, block, digest = members_of(path), bytes(1 << 24), hashlib.sha256()
    record = members.pop("demo-1.0.dist-info/RECORD")
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        with archive.open("big.so", "w", force_zip64=True) as big:
            for _ in range(260):
                big.write(block)
                digest.update(block)
        row = b"big.so,sha256=%s,\n" % base64.urlsafe_b64encode(digest.digest())
        for name, data in {**members, "demo-1.0.dist-info/RECORD": record + row}.items():
            archive.writestr(name, data)
    out = rewrite(path, canonical=True)
    assert infos(out)["demo/tool"].header_offset > 1 << 32
    out.unlink()
