import json
import os
import re
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from jaxbuild.checking.runners import load_isolation, this_machine
from jaxbuild.formats.catalog.checks import Device
from jaxbuild.formats.catalog.loading import load_catalog
from jaxbuild.support.errors import MachineLacks
from jaxbuild.support.host import Host
from jaxbuild.target import devices
from jaxbuild.target.devices import has_usable
from tests.helpers.demo import PLATFORM, write
from tests.helpers.gpu_driver import StandInDriver

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs network namespaces")

# A stand-in with libtpu's name, and none of its code.
LIBTPU = {"libtpu/__init__.py": ""}
WHERE = "json.dumps([os.readlink('/proc/self/ns/net'), os.getenv('TPU_SKIP_MDS_QUERY')])"


@pytest.fixture
def pci(tmp_path, monkeypatch):
    """Adds a device to a stand-in for the PCI bus."""
    monkeypatch.setattr(devices, "PCI_DEVICES", tmp_path / "pci")

    def add(vendor, device):
        (slot := tmp_path / "pci" / device).mkdir(parents=True)
        (slot / "vendor").write_text(f"{vendor}\n")
        (slot / "device").write_text(f"{device}\n")

    return add


def test_googles_network_adapter_is_no_tpu(pci):
    tpu = load_isolation()["libtpu"]["device"]
    pci("0x1ae0", "0x0042")
    assert not devices.is_present(tpu)
    pci("0x1ae0", "0x0063")
    assert devices.is_present(tpu)


@pytest.mark.registry
def test_we_know_every_tpu_that_the_newest_pinned_jax_knows(fetcher):
    catalog = load_catalog()
    (recipe,) = catalog.recipes_for(catalog.platform("linux-tpu"))
    newest = max(tree.version for tree in recipe.source.trees)
    wheel = next(f for f in fetcher.indexes.files("jax") if f.is_wheel and f.version == newest)
    with zipfile.ZipFile(fetcher.fetch(wheel)) as archive:
        text = archive.read("jax/_src/hardware_utils.py").decode()
    chips = {f"1ae0:{device}" for device in re.findall(r"0x(\w{4}).: TpuVersion", text)}
    assert chips == set(recipe.checks.device.pci)


def test_the_tpu_recipe_and_the_guard_agree_on_what_a_tpu_is():
    catalog = load_catalog()
    (recipe,) = catalog.recipes_for(catalog.platform("linux-tpu"))
    assert recipe.checks.device.model_dump(mode="json") == load_isolation()["libtpu"]["device"]


@pytest.mark.parametrize(
    ("command", "present"),
    [
        ((sys.executable, "-c", ""), True),
        ((sys.executable, "-c", "exit(9)"), False),
        (("no-such-program",), False),
    ],
)
def test_a_vendors_tool_must_succeed(command, present):
    assert devices.is_present(dict(Device(name="GPU", command=command))) is present


@pytest.mark.parametrize(("value", "present"), [("0", True), ("", False), ("-1", False)])
def test_a_user_can_hide_the_device(monkeypatch, value, present):
    monkeypatch.setenv("VISIBLE", value)
    device = Device(name="GPU", command=(sys.executable, "-c", ""), hidden_by="VISIBLE")
    assert devices.is_present(dict(device)) is present


@pytest.mark.parametrize("present", [True, False])
def test_the_device_decides_the_probes_and_the_vendors_libraries(lab, server, present):
    node = lab.folder / "gadget0"
    if present:
        node.touch()
    device = f"device = {{ name = 'gadget card', paths = ['{lab.folder / 'gadget[0-9]'}'] }}"
    lab.recipe(
        more='reports = ["solve", "random", "tridiagonal"]\nwhen = "device"\n'
        '[checks.probes.dry]\nscript = "own probe.py"\nwhen = "no-device"\nreports = ["solve"]',
        checks=f"{device}\ndevice_packages = ['big-*']",
    )
    for name in ("big-runtime", "extra-runtime"):
        lab.wheel(name=name, folder=server.files)
    wheel = lab.wheel(
        requires=["big-runtime", "extra-runtime; extra == 'vendor'"], extras=["vendor"]
    )
    checks = lab.smoke(wheel, "--index-url", server.index).checks
    found = [checks[name]["evidence"] for name in ("solve", "random")]
    if present:
        assert found == ["hardware", "hardware"]
        assert checks["install"]["detail"] == "with big-runtime 1.0, extra-runtime 1.0"
    else:
        assert found == ["compiled", None]
        assert checks["random"]["detail"] == "There is no gadget card."
        assert checks["install"]["detail"] == "with no other package"


@linux_only
def test_with_no_tpu_libtpu_is_enclosed_whatever_the_recipe(lab, pci):
    if not devices.namespace_command():
        pytest.skip("no network namespace can be made here")
    lab.recipe(f"report('own', detail={WHERE})", more="env = { TPU_SKIP_MDS_QUERY = '0' }")
    lab.patch(f"import json, os; print({WHERE}); sys.exit(77)")
    checks = lab.smoke(lab.wheel(LIBTPU)).checks
    for name in ("own", "patch:answer"):
        namespace, skip_query = json.loads(checks[name]["detail"])
        assert namespace != str(Path("/proc/self/ns/net").readlink())
        assert skip_query == "1"


@linux_only
def test_with_a_tpu_libtpu_is_not_enclosed(tmp_path, pci):
    (tmp_path / "libtpu").mkdir()
    pci("0x1ae0", "0x005e")
    assert devices.enclosure_for([tmp_path], load_isolation()) == devices.Enclosure()


@linux_only
def test_where_no_namespace_can_be_made_nothing_is_started(lab, pci, monkeypatch):
    (tools := lab.folder / "bin").mkdir()
    (tools / "unshare").symlink_to(shutil.which("false"))
    monkeypatch.setenv("PATH", f"{tools}{os.pathsep}{os.environ['PATH']}")
    started = f"open({str(lab.folder / 'started')!r}, 'w')"
    lab.recipe(started)
    lab.patch(started)
    result = lab.smoke(lab.wheel({**LIBTPU, "early.pth": f"import os; {started}\n"}))
    assert (result.code, result.json["evidence"]) == (0, "inspected")
    assert "network namespace" in result.checks["solve"]["detail"]
    assert result.checks["patch:answer"]["status"] == "not-run"
    assert not (lab.folder / "started").exists()


@pytest.fixture
def cards(tmp_path, monkeypatch):
    """A stand-in for nvidia-smi. With no lines, it is too old to know the query."""
    StandInDriver(tmp_path / "driver", monkeypatch)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def install(*lines):
        answer = "printf '%s\\r\\n' " + " ".join(f"'{line}'" for line in lines)
        script = f'#!/bin/sh\n[ "$1" = -L ] || {answer if lines else "exit 2"}\n'
        write(tmp_path / "nvidia-smi", script).chmod(0o755)

    return install


@linux_only
@pytest.mark.needs("cc")
def test_win_cuda13_stops_on_a_card_that_it_has_no_code_for(cards, monkeypatch):
    catalog = load_catalog()
    (recipe,) = catalog.recipes_for(catalog.platform("win-cuda13"))
    older, newer = "NVIDIA GeForce RTX 4090, 8.9", "NVIDIA GeForce RTX 5090, 12.0"
    for usable in ([newer], [older, newer], []):
        cards(*usable)
        assert this_machine(recipe, Host.current()).has_device

    cards(older)
    with pytest.raises(MachineLacks, match=f"no code for this machine's .*{older}") as refusal:
        this_machine(recipe, Host.current())
    assert not isinstance(refusal.value, devices.CannotRun)  # That would let the set pass.
    assert all(way in refusal.value.remedy for way in ("--prebuilt", "WSL2", "DEVICES=-1"))

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    assert not this_machine(recipe, Host.current()).has_device


@linux_only
@pytest.mark.needs("cc")
def test_such_a_card_stops_a_build_and_the_doctor_reports_it(cards, demo):
    demo.release("1.0")
    cards("Old card")
    device = 'name = "GPU"\ncommand = ["nvidia-smi", "-L"]\nmodels_command = ["nvidia-smi"]'
    demo.recipe(f'[checks.device]\n{device}\nsupported_models = "New"\notherwise = "Buy one."')
    doctor = ("doctor", "--platform", PLATFORM, "--recipes", demo.recipes)

    for result in (demo.jaxbuild(*demo.arguments("--out", "out")), demo.jaxbuild(*doctor)):
        assert result.code == 3
        assert all(text in result.out + result.err for text in ("GPU: Old card.", "Buy one."))
    assert not list(Path("out").glob("*"))


@pytest.mark.parametrize(
    ("toolkit", "is_refused"), [("v12.1", True), ("v12.10", False), ("v13.0", False)]
)
def test_an_old_toolkit_that_winjax_would_prefer_is_named(monkeypatch, toolkit, is_refused):
    catalog = load_catalog()
    (recipe,) = catalog.recipes_for(catalog.platform("win-cuda13"))
    device = recipe.checks.device.model_dump(mode="json") | {"command": ["true"], "driver": None}
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv(
        "CUDA_PATH", rf"C:\Program Files\NVIDIA GPU Computing Toolkit\CUDA\{toolkit}"
    )
    if is_refused:
        with pytest.raises(MachineLacks, match="CUDA_PATH"):
            has_usable(device)
    else:
        assert has_usable(device)
