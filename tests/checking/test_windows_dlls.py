"""The probes' own reader and writer of DLLs, against lief. Wine loads them in test_real_wheels."""

import importlib.util
import sys
from types import SimpleNamespace

import lief
import pytest

from jaxbuild.formats.catalog.checks import PROBES
from tests.helpers.wheels import members_of


@pytest.fixture
def dlls(monkeypatch):
    monkeypatch.setitem(sys.modules, "protocol", SimpleNamespace(Failed=Exception))
    spec = importlib.util.spec_from_file_location("windows_dlls", PROBES / "windows_dlls.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def test_a_stand_in_exports_its_functions_in_the_order_that_windows_searches(dlls):
    parsed = lief.PE.parse(dlls.stand_in_dll("driver.dll", ["stop", "Start", "go"]))
    assert lief.PE.check_layout(parsed) == (True, "")
    entries = parsed.get_export().entries
    assert [entry.name for entry in entries] == ["Start", "go", "stop"]
    assert not any(entry.is_forwarded for entry in entries)
    code = parsed.get_content_from_virtual_address(entries[0].address, 6)
    assert bytes(code) == b"\xb8" + (999).to_bytes(4, "little") + b"\xc3"


@pytest.mark.registry
def test_the_imports_of_a_real_module(dlls, fetcher, tmp_path):
    files = fetcher.indexes.files("winjax-cuda13-plugin")
    wheel = fetcher.fetch(next(file for file in files if "0.11.2-cp312" in file.file))
    path = tmp_path / "module.pyd"
    path.write_bytes(members_of(wheel)["jax_cuda13_plugin/_versions.pyd"])
    names, parsed = list(dlls.imports_of(path)), lief.PE.parse(path)
    assert names == [library.name for library in parsed.imports]
    assert "cupti64_2026.2.1.dll" in names
