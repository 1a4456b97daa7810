import os

import pytest

from jaxbuild.formats.catalog.ranges import VersionRange
from jaxbuild.making.source.machine import find_msvc, find_msys2

FOR_CUDA_12_1 = VersionRange.parse(">=14.29,<14.40")
INSTALLER = "Program Files (x86)/Microsoft Visual Studio/Installer"


def msvc(computer, plain=False):
    return find_msvc(FOR_CUDA_12_1, plain, computer)


def test_the_newest_toolset_that_cuda_accepts_is_named_to_bazel(drive):
    drive.msvc("14.29.30133", studio="Program Files (x86)/Microsoft Visual Studio/2019/BuildTools")
    vc = drive.msvc("14.36.32532", "14.38.33130", "14.44.35207")
    assert msvc(drive.computer()).environment == {
        "BAZEL_VC": str(vc),
        "BAZEL_VC_FULL_VERSION": "14.38.33130",
    }


def test_toolsets_that_are_too_new_are_named(drive):
    drive.msvc("14.40.33807")
    found = msvc(drive.computer())
    assert (found.status, found.detail) == (
        "lacking",
        "needs a toolset >=14.29,<14.40; found 14.40.33807",
    )


def test_the_folder_of_an_uninstalled_toolset_does_not_count(drive):
    (drive.msvc() / "Tools/MSVC/14.38.33130/bin/Hostx64/x64").mkdir(parents=True)
    assert msvc(drive.computer()).status == "lacking"


def test_the_users_choice_of_toolset_is_kept(drive):
    drive.msvc("14.36.32532", "14.38.33130")
    found = msvc(drive.computer(bazel_vc_full_version="14.36.32532"))
    assert found.placeholders["msvc_version"] == "14.36.32532"


def test_a_wrong_choice_is_reported_and_not_replaced(drive):
    drive.msvc("14.38.33130")
    found = msvc(drive.computer(BAZEL_VC=drive.root / "gone"))
    assert found.status == "lacking"
    assert "BAZEL_VC" in found.remedy


@pytest.mark.skipif(os.name == "nt", reason="the stand-in for vswhere is a shell script")
@pytest.mark.parametrize(("code", "status"), [(0, "found"), (87, "lacking")])
def test_vswhere_finds_a_studio_in_any_folder(drive, code, status):
    vc = drive.msvc("14.38.33130", studio="Outils/Éditeur")
    script = f"#!/bin/sh\nprintf '%s\\r\\n' '{vc.parent}'\nexit {code}\n"
    drive.file(f"{INSTALLER}/vswhere.exe", script)
    assert msvc(drive.computer()).status == status


def test_a_vswhere_that_cannot_start_is_passed_over(drive):
    drive.msvc("14.38.33130")
    drive.file(f"{INSTALLER}/vswhere.exe", "damaged")
    assert msvc(drive.computer()).status == "found"


def test_vcpkg_hides_a_toolset_from_an_old_bazel_only(drive):
    (drive.msvc("14.38.33130") / "vcpkg").mkdir()
    assert msvc(drive.computer()).status == "found"
    found = msvc(drive.computer(), plain=True)
    assert found.status == "lacking"
    assert "Move vcpkg out of" in found.remedy
    drive.msvc("14.29.30133", studio="Program Files (x86)/Microsoft Visual Studio/2019/BuildTools")
    assert msvc(drive.computer(), plain=True).placeholders["msvc_version"] == "14.29.30133"


def test_msys2_goes_first_on_the_path(drive):
    folder = drive.msys2("bash", "patch")
    assert find_msys2(["patch"], drive.computer(Path="before")).environment == {
        "BAZEL_SH": str(folder / "bash.exe"),
        "PATH": f"{folder}{os.pathsep}before",
    }


def test_msys2_is_found_through_a_quoted_variable(drive):
    folder = drive.msys2("bash", "patch", folder="my tools/msys")
    found = find_msys2(["patch"], drive.computer(BAZEL_SH=f'"{folder / "bash.exe"}"'))
    assert found.placeholders == {"msys2": folder.as_posix()}


def test_the_programs_that_msys2_lacks_are_named(drive):
    folder = drive.msys2("bash", "realpath")
    found = find_msys2(["patch", "realpath"], drive.computer())
    assert (found.status, found.detail) == ("lacking", f"{folder} has no patch")
