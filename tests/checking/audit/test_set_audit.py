import os
import subprocess
import sys

import pytest

from jaxbuild.checking.audit import scan, set_audit
from jaxbuild.support.files import sha256_of
from jaxbuild.tools.cache import Cache


def test_a_sound_wheel_exits_0_with_checks_tied_to_its_hash(jaxbuild, pack):
    wheel = pack({"a.py": ""})
    result = jaxbuild("audit", wheel, wheel.name, "--json")
    assert (result.code, result.json["status"]) == (0, "passed")
    assert {"audit-record", "audit-tags", "audit-set"} < {c["name"] for c in result.json["checks"]}
    for check in result.json["checks"]:
        assert (check["evidence"], check["wheels"]) == ("inspected", {wheel.name: sha256_of(wheel)})
        assert check["host"]


def test_a_failed_check_exits_1_and_gives_the_remedy(jaxbuild, pack):
    result = jaxbuild("audit", pack({}), "--platform", "Windows-CPU")
    assert result.code == 1
    assert "cannot be installed on win-cpu" in result.out
    assert "`jaxbuild wheel` chooses" in result.out


def test_a_platform_brings_its_recipes_promises(jaxbuild, pack):
    plugin = pack({}, name="jax-cuda12-plugin", version="0.7.2")
    assert "no GPU code" not in jaxbuild("audit", plugin).out
    assert "no GPU code" in jaxbuild("audit", plugin, "--platform", "linux-cuda12").out


@pytest.mark.parametrize("arguments", [[], ["absent-1-py3-none-any.whl"], ["."]])
def test_what_is_no_wheel_exits_2(jaxbuild, arguments):
    result = jaxbuild("audit", *arguments, "--json")
    assert result.code == result.json["error"]["code"] == 2


def test_a_wheel_is_inspected_again_only_if_something_changed(audit, pack, monkeypatch):
    calls, inspect = [], scan.inspect_wheel
    monkeypatch.setattr(scan, "inspect_wheel", lambda *a: calls.append(a) or inspect(*a))

    def inspections(wheel):
        calls.clear()
        assert "a.so" in audit(wheel).fault("loading")
        return len(calls)

    wheel = pack({"a.so": "1"})
    assert [inspections(wheel), inspections(wheel), inspections(pack({"a.so": "2"}))] == [1, 0, 1]
    for entry in Cache.locate(os.environ).folder("audit").iterdir():
        entry.write_text('{"project": 1}')
    assert inspections(wheel) == 1
    monkeypatch.setattr(set_audit, "code_version", lambda *_: "another version")
    assert inspections(wheel) == 1


@pytest.mark.needs("x86_64-w64-mingw32-gcc")
def test_a_warm_audit_imports_no_reader_of_binaries(pack, compile_c):
    wheel = pack({"a.dll": compile_c("a.dll", "int a;")}, "py3-none-win_amd64")
    script = "import sys; from jaxbuild.cli.main import run; run(sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", script, "audit", wheel, "--json"]
    cold, warm = (subprocess.check_output(command, text=True).split() for _ in range(2))
    assert "lief" in cold
    assert {"lief", "auditwheel"}.isdisjoint(warm)


@pytest.mark.needs("x86_64-w64-mingw32-gcc")
def test_the_reader_of_windows_binaries_says_nothing_at_exit(pack, compile_c):
    wheel = pack({"a.dll": compile_c("a.dll", "int a;")}, "py3-none-win_amd64")
    # Frozen objects are never freed, which is what lief's bindings complain of.
    script = "import gc, sys; from jaxbuild.cli.main import run; run(sys.argv[1:]); gc.freeze()"
    done = subprocess.run([sys.executable, "-c", script, "audit", "-v", wheel], capture_output=True)
    assert b"audit-tags" in done.stdout
    assert b"nanobind" not in done.stderr
