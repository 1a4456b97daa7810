from pathlib import Path

import pytest

from jaxbuild.formats.catalog.source_table import HostRequirements
from jaxbuild.making.source import prerequisites
from jaxbuild.making.source.machine import HostResources, within_cgroups
from jaxbuild.making.source.prerequisites import GB


@pytest.mark.parametrize(
    ("cores", "memory_gb", "jobs"), [(64, 16, 7), (4, 64, 4), (8, 3, 1), (8, 0.5, 1)]
)
def test_jobs_are_sized_to_memory(drive, cores, memory_gb, jobs):
    computer = drive.computer(cores=cores, memory_gb=memory_gb)
    assert prerequisites.job_count(HostRequirements(memory_per_job_gb=2), computer) == jobs


def test_a_parent_cgroups_limit_binds_too(drive):
    drive.file("proc/self/cgroup", "0::/ci/job\n")
    drive.file("sys/fs/cgroup/ci/memory.max", f"{6 * GB}\n")
    drive.file("sys/fs/cgroup/ci/cpu.max", "max 100000\n")
    drive.file("sys/fs/cgroup/ci/job/memory.max", "max\n")
    drive.file("sys/fs/cgroup/ci/job/cpu.max", "250000 100000\n")
    assert within_cgroups(drive.root, 64, 256 * GB) == (3, 6 * GB)


@pytest.mark.parametrize(("quota", "cores"), [(200000, 2), (-1, 64)])
def test_version_1_cgroups_are_read_as_a_container_mounts_them(drive, quota, cores):
    drive.file("proc/self/cgroup", "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n")
    drive.file("sys/fs/cgroup/memory/memory.limit_in_bytes", f"{4 * GB}\n")
    drive.file("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", f"{quota}\n")
    drive.file("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n")
    assert within_cgroups(drive.root, 64, 256 * GB) == (cores, 4 * GB)


def test_without_cgroups_the_whole_machine_counts(drive):
    assert within_cgroups(drive.root, 8, 16 * GB) == (8, 16 * GB)


def test_this_machine_can_be_measured():
    computer = HostResources.current()
    assert computer.cores >= 1
    assert computer.memory > GB / 10
    assert computer.root.is_dir()


def test_a_short_disk_stops_a_first_build_but_not_a_resumed_one(tmp_path):
    root = tmp_path / "not" / "yet"
    assert prerequisites.check_disk(0.001, root).status == "found"
    assert prerequisites.check_disk(1e9, root).status == "lacking"
    assert not root.exists()
    (root / "install").mkdir(parents=True)
    assert prerequisites.check_disk(1e9, root).status == "warning"


@pytest.mark.parametrize("root", ["file", "file/below"])
def test_a_file_in_the_way_of_the_output_root_is_named(drive, root):
    drive.file("file")
    assert "cannot be a folder" in prerequisites.check_disk(0, drive.root / root).detail


def test_windows_gets_a_very_short_output_root(drive, tmp_path):
    cache = tmp_path / ("long" * 30)
    assert prerequisites.output_root(drive.computer(), cache) == drive.root / "jb"
    assert prerequisites.output_root(drive.computer("linux"), cache) == cache / "bazel"
    assert (
        prerequisites.output_root(drive.computer(JAXBUILD_OUTPUT_ROOT=tmp_path), cache) == tmp_path
    )


def test_a_long_output_root_is_warned_of():
    assert prerequisites.check_path_length(20, Path("C:/jb")).status == "found"
    assert prerequisites.check_path_length(20, Path("C:/" + "x" * 120)).status == "warning"


def test_a_refused_symlink_points_to_developer_mode(monkeypatch):
    def refuse(*_, **__):
        raise OSError(22, "A required privilege is not held by the client")

    monkeypatch.setattr(Path, "symlink_to", refuse)
    found = prerequisites.check_symlinks()
    assert found.status == "lacking"
    assert "Developer Mode" in found.remedy
