"""`--platform auto` with the shipped recipes, on stand-ins for real machines.

A stand-in answers as the machine's driver, tools and files would. No GPU is used.
"""

import ctypes
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest

from jaxbuild.formats.catalog.auto_rules import auto_rules
from jaxbuild.formats.catalog.loading import load_catalog
from jaxbuild.making.auto import choose
from jaxbuild.support.errors import BadInput, MachineLacks
from jaxbuild.support.host import Host, Python
from jaxbuild.target import devices
from jaxbuild.tools import hardware
from tests.helpers.gpu_driver import StandInDriver
from tests.helpers.wheels import make_wheel

pytestmark = pytest.mark.needs("cc")

CATALOG = load_catalog()
NEHALEM = "fpu sse2 ssse3 sse4_1 sse4_2 popcnt"
SANDY_BRIDGE = f"{NEHALEM} avx"
HASWELL = f"{SANDY_BRIDGE} f16c fma bmi1 avx2 bmi2"
ROCMINFO = """\
Agent 1
  Name:                    AMD EPYC 9654 96-Core Processor
Agent 2
  Name:                    {0}
  ISA Info:
      Name:                    amdgcn-amd-amdhsa--{0}:sramecc+:xnack-
"""


@dataclass(frozen=True)
class Machine:
    system: str = "linux"
    cpu: str = "x86_64"
    libc: tuple[str, str] = ("glibc", "2.35")
    flags: str = HASWELL
    gpus: tuple[int, ...] = ()
    """The compute capability of each NVIDIA GPU."""
    driver: int = 13000
    has_nvidia_smi: bool = True
    amd: str = ""
    rocm: str = "7.0.2"
    is_intel: bool = False
    pci: str = ""


def windows(**facts):
    return Machine("win32", "amd64", **facts)


def arm(**facts):
    return Machine(cpu="aarch64", **facts)


CENTOS_7 = ("glibc", "2.17")
MACHINES = {
    "H100 server": (Machine(gpus=(90,) * 8), "linux-cuda13"),
    "RTX 5090": (Machine(gpus=(120,)), "linux-cuda13"),
    "A100, driver 535": (Machine(gpus=(80,), driver=12020), "linux-cuda12"),
    "WSL2, RTX 4070": (Machine(gpus=(89,), driver=12060, has_nvidia_smi=False), "linux-cuda12"),
    "V100, driver 580": (Machine(gpus=(70,)), "linux-legacy-cuda12"),
    "GTX 1080, driver 535": (Machine(gpus=(61,), driver=12020), "linux-legacy-cuda12"),
    "CentOS 7, V100": (Machine(gpus=(70,), driver=12040, libc=CENTOS_7), "linux-glibc217-cuda12"),
    "V100, driver 470": (Machine(gpus=(70,), driver=11040), "linux-cuda11"),
    "V100, driver 470, Debian 13": (
        Machine(gpus=(70,), driver=11040, libc=("glibc", "2.41")),
        "linux-cpu",
    ),
    "K80": (Machine(gpus=(37,), driver=11040), "linux-cpu"),
    "MI300X": (Machine(amd="gfx942"), "linux-rocm7"),
    "MI300X, ROCm 10": (Machine(amd="gfx942", rocm="10.0.0"), "linux-rocm10"),
    "A100 and a Quadro P400": (Machine(gpus=(80, 61)), "linux-cuda13"),
    "Radeon 780M": (Machine(amd="gfx1103"), "linux-cpu"),
    "Arc B580": (Machine(is_intel=True), "linux-oneapi"),
    "TPU v5e": (Machine(pci="1ae0:0063"), "linux-tpu"),
    "Google's network adapter": (Machine(pci="1ae0:0042"), "linux-cpu"),
    "laptop": (Machine(), "linux-cpu"),
    "Xeon X5650": (Machine(flags=NEHALEM), "linux-noavx-cpu"),
    "Xeon X5650, RTX 3060": (Machine(flags=NEHALEM, gpus=(86,)), "linux-noavx-cpu"),
    "CentOS 7": (Machine(libc=CENTOS_7), "linux-glibc217-cpu"),
    "Amazon Linux 2": (Machine(libc=("glibc", "2.26")), "linux-glibc217-cpu"),
    "DGX Spark": (arm(gpus=(121,)), "linux-aarch64-cuda13"),
    "Jetson Thor": (arm(gpus=(110,)), "linux-aarch64-cuda13"),
    "GH200, driver 550": (arm(gpus=(90,), driver=12040), "linux-aarch64-cuda12"),
    "Jetson Orin": (arm(gpus=(87,), driver=12060), "linux-aarch64-jetson-cuda12"),
    "Jetson Xavier": (arm(gpus=(72,), driver=11040, libc=("glibc", "2.31")), "linux-aarch64-cpu"),
    "Raspberry Pi 5": (arm(), "linux-aarch64-cpu"),
    "Windows, RTX 5080": (windows(gpus=(120,)), "win-cuda13"),
    "Windows, RTX 3060": (windows(gpus=(86,)), "win-cpu"),
    "Windows laptop": (windows(), "win-cpu"),
    "MacBook M2": (Machine("darwin", "arm64"), "mac-arm64-cpu"),
    "Intel Mac": (Machine("darwin"), "mac-x86_64-cpu"),
}
# For each row of the manual's table, the machine that stands for it.
ROWS = {
    ("Linux or WSL2", "NVIDIA GTX 16, RTX, T4, A100 or later; driver 580 or later"): "RTX 5090",
    ("Linux or WSL2", "The same; driver 525 or later"): "WSL2, RTX 4070",
    (
        "Linux or WSL2",
        "GTX 900, GTX 10, P100 or V100; driver 525 or later",
    ): "V100, driver 580",
    ("CentOS 7", "NVIDIA GTX 900 to H100; driver 525 or later"): "CentOS 7, V100",
    ("Linux", "NVIDIA GTX 900 to RTX 40; driver 450 or later"): "V100, driver 470",
    ("Linux", "AMD Instinct or Radeon, with ROCm 7"): "MI300X",
    ("Linux", "The same, with ROCm 10"): "MI300X, ROCm 10",
    ("Linux", "Intel, with Level Zero"): "Arc B580",
    ("Linux", "Cloud TPU"): "TPU v5e",
    ("Linux", "None"): "laptop",
    ("Linux, on a CPU without AVX", "Not used"): "Xeon X5650, RTX 3060",
    ("CentOS 7", "None"): "CentOS 7",
    ("Linux on Arm", "DGX Spark, Jetson Thor or GH200; driver 580 or later"): "DGX Spark",
    ("Linux on Arm", "GH200; driver 525 or later"): "GH200, driver 550",
    ("Linux on Arm", "Jetson Orin, with JetPack 6"): "Jetson Orin",
    ("Linux on Arm", "None"): "Raspberry Pi 5",
    ("Windows", "NVIDIA RTX 50"): "Windows, RTX 5080",
    ("Windows", "NVIDIA RTX 20, 30 or 40"): "Windows, RTX 3060",
    ("Windows", "None"): "Windows laptop",
    ("macOS on Apple silicon", "Not used"): "MacBook M2",
    ("macOS on Intel", "Not used"): "Intel Mac",
}


@pytest.fixture
def be(tmp_path, monkeypatch):
    """Makes this machine answer as another."""
    tools = tmp_path / "tools"
    tools.mkdir()

    def install(name, output):
        (tools / name).write_text(f"#!/bin/sh\n{shutil.which('cat')} <<'END'\n{output}\nEND\n")
        (tools / name).chmod(0o755)

    def become(machine):
        driver = None
        if machine.gpus or machine.amd:
            driver = StandInDriver(tmp_path / "driver", monkeypatch)
        if machine.gpus:
            (driver.folder / "libamdhip64.so.7").unlink()
            first, last = machine.gpus[0], machine.gpus[-1]
            driver.answers(capability=first, other_capability=last)
            driver.answers(version=machine.driver, count=len(machine.gpus))
            if machine.has_nvidia_smi:
                install("nvidia-smi", "GPU 0: a stand-in")
        if machine.amd:
            (driver.folder / "libcuda.so.1").replace(driver.folder / "libamdhip64.so.7")
            install("rocminfo", ROCMINFO.format(machine.amd))
            (tmp_path / "version").write_text(f"{machine.rocm}\n")
            rule = auto_rules().gpus["rocm"]
            moved = rule.model_copy(update={"toolkit_file": tmp_path / "version"})
            monkeypatch.setitem(auto_rules().gpus, "rocm", moved)
        if machine.is_intel:
            install("sh", "")  # The recipe looks for that GPU with a script.
        if machine.pci:
            slot = tmp_path / "pci" / "0000:00:04.0"
            slot.mkdir(parents=True)
            for name, number in zip(("vendor", "device"), machine.pci.split(":"), strict=True):
                (slot / name).write_text(f"0x{number}\n")
        monkeypatch.setenv("PATH", str(tools), prepend=os.pathsep)
        monkeypatch.setattr(devices, "PCI_DEVICES", tmp_path / "pci")
        (tmp_path / "cpuinfo").write_text(f"processor\t: 0\nflags\t\t: {machine.flags}\n")
        monkeypatch.setattr(hardware, "CPUINFO", tmp_path / "cpuinfo")
        monkeypatch.setattr("platform.libc_ver", lambda: machine.libc)
        features = {38: "sse4_2", 39: "avx", 40: "avx2"}
        kernel = SimpleNamespace(
            IsProcessorFeaturePresent=lambda number: features[number] in machine.flags.split()
        )
        monkeypatch.setattr(ctypes, "WinDLL", lambda name: kernel, raising=False)
        host = Host.of(machine.system, machine.cpu, Python(3, 12))
        monkeypatch.setattr(Host, "current", lambda: host)
        return driver

    return become


@pytest.mark.parametrize("name", MACHINES)
def test_each_machine_gets_its_platform(be, name):
    machine, platform = MACHINES[name]
    be(machine)
    choice = choose(CATALOG)
    assert choice.platform.name == platform
    has_gpu = bool(machine.gpus or machine.amd)
    assert choice.leaves_gpu_unused == (has_gpu and platform.endswith("-cpu"))
    assert "\n" not in choice.explanation


def test_the_manuals_table_gives_what_auto_chooses():
    page = (Path(__file__).parents[2] / "docs" / "installing.md").read_text()
    rows = re.findall(r"^\| (.+?) \| (.+?) \| `jaxbuild wheel --platform (.+?)` \|", page, re.M)
    expected = {row: MACHINES[name][1] for row, name in ROWS.items()}
    expected["Windows", "NVIDIA RTX 20, 30 or 40"] = "win-cuda12 --prebuilt"  # As tested below.
    assert {(system, gpu): options for system, gpu, options in rows} == expected


def test_every_platform_in_the_rules_exists():
    assert auto_rules().platforms.keys() <= set(CATALOG.platform_names)


def test_the_line_says_what_was_seen_and_why(be):
    be(Machine(gpus=(80, 80), driver=12020))
    line = choose(CATALOG).explanation
    for fact in ("Linux on x86_64", "glibc 2.35", "AVX2", "Stand-in GPU 0 (sm_80)", "CUDA 12.2"):
        assert fact in line
    assert "linux-cuda13 (needs a driver for CUDA 13.0)" in line


def test_files_with_no_published_hash_must_be_asked_for(be):
    be(MACHINES["Windows, RTX 3060"][0])
    line = choose(CATALOG).explanation
    assert "--prebuilt" in line
    assert "WSL2" in line
    assert choose(CATALOG, prebuilt=True).platform.name == "win-cuda12"


@pytest.mark.parametrize(
    ("releases", "platform"),
    [
        (["0.7.2"], "linux-cuda13"),
        (["nightly"], "linux-cuda13"),
        (["0.4.30"], "linux-cuda12"),
        (["0.4.30", "latest"], "linux-cuda12"),
        (["0.9.2", "0.5.3"], "linux-cuda12"),
    ],
)
def test_the_platform_serves_every_release_that_is_named(be, releases, platform):
    be(Machine(gpus=(80,)))
    assert choose(CATALOG, releases).platform.name == platform


def test_a_release_that_needs_avx2_is_converted_for_a_cpu_without_it(be):
    be(Machine(flags=SANDY_BRIDGE))
    assert choose(CATALOG, ["0.11.2"]).platform.name == "linux-cpu"
    assert choose(CATALOG, ["0.12.0"]).platform.name == "linux-noavx-cpu"


@pytest.mark.parametrize(
    ("machine", "words"),
    [
        (Machine(libc=("", "")), "musl"),
        (Machine(libc=("musl", "1.2.5"), gpus=(86,)), "musl"),
        (Machine(cpu="armv7l"), "32-bit Arm"),
        (Machine(cpu="ppc64le"), "this kind of CPU"),
        (Machine("win32", "arm64"), "Windows on Arm"),
        (Machine("win32", "win32"), "32-bit x86"),
        (windows(flags=NEHALEM), "needs AVX"),
        (Machine(libc=("glibc", "2.12")), "needs glibc >=2.17"),
    ],
)
def test_a_machine_that_nothing_serves_is_told_so(be, machine, words):
    be(machine)
    with pytest.raises(MachineLacks) as caught:
        choose(CATALOG)
    assert words in f"{caught.value.message} {caught.value.remedy}"


def test_a_broken_driver_is_not_taken_for_a_machine_without_a_gpu(be, monkeypatch):
    be(Machine(gpus=(86,))).answers(start=803)
    with pytest.raises(MachineLacks, match="803"):
        choose(CATALOG)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    assert choose(CATALOG).platform.name == "linux-cpu"


def test_a_busy_gpu_and_a_login_node(be, tmp_path):
    driver = be(Machine(gpus=(86,)))
    driver.answers(first_context=46)
    assert choose(CATALOG).platform.name == "linux-cuda13"
    driver.answers(start=100)
    (tmp_path / "tools" / "nvidia-smi").unlink()
    assert choose(CATALOG).platform.name == "linux-cpu"


@pytest.fixture
def plan(server, jaxbuild):
    """Plans from an index of stand-in wheels. CUDA 13 has none for Python 3.10."""
    for release, python in (("0.6.2", "3.10"), ("0.11.2", "3.12"), ("0.12.1", "3.12")):
        abi = "cp" + python.replace(".", "")
        tag = f"{abi}-{abi}-manylinux_2_27_x86_64"
        make_wheel(server.files, "jax", release, {}, requires=[f"jaxlib=={release}"])
        names = ["jaxlib", "jax_cuda12_plugin", "jax_cuda12_pjrt"]
        if python == "3.12":
            names += ["jax_cuda13_plugin", "jax_cuda13_pjrt"]
        for name in names:
            make_wheel(server.files, name, release, {}, tag=tag)
    return lambda *more: jaxbuild(
        "wheel", "--index-url", server.index, "--dry-run", "--json", *more
    )


def chosen(result):
    assert result.code == 0, result.err
    return result.json["platform"], result.json["jax"]


def test_wheel_takes_the_newest_set_that_exists(be, plan):
    be(Machine(gpus=(86,)))
    assert chosen(plan("--platform", "auto")) == ("linux-cuda13", "0.12.1")
    assert chosen(plan("--platform", "Auto", "--python", "3.10")) == ("linux-cuda12", "0.6.2")


def test_wheel_stops_at_the_newest_release_that_the_cpu_runs(be, plan):
    be(Machine(gpus=(86,), flags=SANDY_BRIDGE))
    result = plan("--platform", "auto")
    assert chosen(result) == ("linux-cuda13", "0.11.2")
    assert "needs AVX2" in result.err


def test_without_a_platform_a_gpu_gets_a_hint(be, plan, monkeypatch):
    driver = be(Machine(gpus=(86,)))
    result = plan()
    assert chosen(result) == ("linux-cpu", "0.12.1")
    assert "--platform auto" in result.err
    assert "auto" not in plan("--platform", "linux-cpu").err
    driver.answers(start="crash")
    assert plan().code == 0
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "auto" not in plan().err


def test_the_other_commands_take_auto(be, jaxbuild, tmp_path):
    be(MACHINES["A100, driver 535"][0])
    assert jaxbuild("doctor", "--platform", "auto", "--json").json["platform"] == "linux-cuda12"
    assert jaxbuild("show", "auto", "--json").json["platform"] == "linux-cuda12"
    wheel = make_wheel(tmp_path, "jax", "0.12.1", {"jax/__init__.py": ""})
    for command in ("audit", "repack"):
        assert "Chose linux-cuda12" in jaxbuild(command, wheel, "--platform", "auto").err


@pytest.mark.parametrize(
    "command",
    [
        ["lock"],
        ["build"],
        ["matrix", "--platform", "auto"],
        ["wheel", "--platform", "auto", "--via", "false"],
    ],
)
def test_auto_is_refused_where_this_machine_must_not_decide(jaxbuild, tmp_path, command):
    (tmp_path / "jaxbuild.toml").write_text('schema = 1\n[[sets]]\nplatform = ["auto"]\n')
    result = jaxbuild(*command)
    assert result.code == 2
    assert "jaxbuild doctor --platform auto" in result.err
    assert not (tmp_path / "jaxbuild.lock").exists()


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("linux-musl-cpu", "musl"),
        ("musllinux-cpu", "musl"),
        ("linux-armv7l-cpu", "32-bit Arm"),
        ("linux-aarch32-cpu", "can use linux-aarch64-cpu"),
        ("windows-arm64", "Windows on Arm"),
        ("linux-i686-cpu", "32-bit x86"),
        ("linux-ppc64le-cpu", "this kind of CPU"),
        ("win-arm64-cpu", "Windows on Arm"),
        ("linux-glibc212-cpu", "--platform auto"),
        ("linux-gpu", "--platform auto"),
        ("win-rocm7", "--platform auto"),
        ("mac-x86_64-mps", "--platform auto"),
    ],
)
def test_a_name_that_we_lack_gets_no_suggestion_for_another_machine(name, words):
    with pytest.raises(BadInput) as caught:
        CATALOG.platform(name)
    assert "Did you mean" not in caught.value.remedy
    assert words in caught.value.remedy
