"""Windows' behaviour is played by stand-ins, since Wine has no scanner and no protected folders."""

import re
import time
from pathlib import Path

import pytest

import jaxbuild
from jaxbuild.formats.set_folder import check_writable
from jaxbuild.support import paths
from jaxbuild.support.errors import BadInput
from jaxbuild.support.files import write_text


@pytest.fixture
def scanner(monkeypatch):
    """Refuses as many renames as its list has items. Waiting takes no real time."""
    refusals, clock, replace = [], [0.0], Path.replace

    def held(source, target):
        if refusals:
            raise refusals.pop()
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", held)
    monkeypatch.setattr(paths, "IS_WINDOWS", True)
    monkeypatch.setattr(time, "sleep", lambda seconds: clock.append(clock[-1] + seconds))
    monkeypatch.setattr(time, "monotonic", lambda: clock[-1])
    return refusals


def test_a_rename_waits_for_a_scanner_but_not_for_ever(scanner, tmp_path):
    scanner += [PermissionError()] * 12
    write_text(tmp_path / "file", "first")
    scanner += [PermissionError()] * 1000
    with pytest.raises(PermissionError):
        write_text(tmp_path / "file", "second")
    assert (tmp_path / "file").read_text() == "first"


def test_other_errors_are_not_retried(scanner, tmp_path):
    scanner.append(FileNotFoundError())
    with pytest.raises(FileNotFoundError):
        write_text(tmp_path / "file", "")


def test_no_code_renames_by_itself():
    for file in Path(jaxbuild.__file__).parent.rglob("*.py"):
        assert not re.search(r"\.rename\(|os\.replace\(", file.read_text("utf-8")), file


@pytest.mark.parametrize(
    ("path", "spelled"),
    [
        ("C:/Users/Zoë/../x", r"\\?\C:\Users\x"),
        (r"\\server\share\x", r"\\?\UNC\server\share\x"),
        (r"\\?\C:\x", r"\\?\C:\x"),
    ],
)
def test_the_spelling_for_long_paths(path, spelled):
    assert paths.without_limit(path) == spelled


def test_out_may_be_a_new_folder_where_only_folders_can_be_made(tmp_path, monkeypatch):
    attempts, real_open = [], Path.open

    def like_the_top_of_a_drive(path, *arguments):
        if path.parent == tmp_path:
            attempts.append(path)
            raise PermissionError(13, "Access is denied")
        return real_open(path, *arguments)

    monkeypatch.setattr(Path, "open", like_the_top_of_a_drive)
    check_writable(tmp_path / "wheels")
    with pytest.raises(BadInput, match="Access is denied"):
        check_writable(tmp_path)
    assert len(attempts) == 1
    assert not list(tmp_path.iterdir())
