from jaxbuild.formats.catalog.ranges import VersionRange
from jaxbuild.making.source.machine import find_cuda, find_cudnn

CUDA_12_1 = VersionRange.parse("==12.1.*")
CUDNN_8_9 = VersionRange.parse(">=8.9.1,<9")


def test_the_right_toolkit_is_found_beside_the_default_one(drive):
    wanted, default = drive.cuda("12.1"), drive.cuda("12.8")
    found = find_cuda(CUDA_12_1, drive.computer(CUDA_PATH=default))
    assert found.placeholders == {"cuda": wanted.as_posix(), "cuda_version": "12.1"}


def test_the_users_toolkit_comes_first(drive):
    drive.cuda("12.1")
    own = drive.cuda("12.1", "trimmed")
    assert find_cuda(CUDA_12_1, drive.computer(CUDA_PATH=own)).detail == f"12.1 in {own}"


def test_the_version_is_the_headers_and_not_the_folders(drive):
    folder = drive.cuda("11.8", "Program Files/NVIDIA GPU Computing Toolkit/CUDA/v12.1")
    found = find_cuda(CUDA_12_1, drive.computer())
    assert (found.status, found.detail) == ("lacking", f"needs ==12.1.*; found 11.8 in {folder}")


def test_headers_without_a_compiler_are_no_toolkit(drive):
    drive.cuda("12.1", nvcc="cudart64_12.dll")
    assert find_cuda(CUDA_12_1, drive.computer()).status == "lacking"


def test_linux_has_its_own_places(drive):
    drive.cuda("12.9", "usr/local/cuda-12.9", nvcc="nvcc")
    newest = drive.cuda("12.10", "usr/local/cuda-12.10", nvcc="nvcc")
    system = drive.cudnn("8.9.4", "usr")
    computer = drive.computer("linux")
    assert find_cuda(VersionRange.parse(">=12"), computer).detail == f"12.10 in {newest}"
    assert find_cudnn(CUDNN_8_9, newest, computer).detail == f"8.9.4 in {system}"


def test_cudnn_is_found_in_the_toolkit_or_where_the_user_says(drive):
    toolkit = drive.cuda("12.1")
    drive.cudnn("8.9.1", toolkit)
    own = drive.cudnn("8.9.7", "cudnn")
    assert find_cudnn(CUDNN_8_9, toolkit, drive.computer()).placeholders == {
        "cudnn": toolkit.as_posix(),
        "cudnn_version": "8.9.1",
    }
    assert find_cudnn(CUDNN_8_9, toolkit, drive.computer(CUDNN_PATH=own)).detail.startswith("8.9.7")


def test_the_cudnn_of_another_toolkit_is_not_used(drive):
    drive.cudnn("8.9.1", drive.cuda("11.8"))
    assert find_cudnn(CUDNN_8_9, drive.cuda("12.1"), drive.computer()).status == "lacking"
