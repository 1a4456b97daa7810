"""`smoke --env` on broken environments. `gadget` stands in for jax, except where it is real."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from jaxbuild.target import devices
from jaxbuild.tools.known_failures import load_failures
from jaxbuild.tools.venvs import venv_python
from tests.helpers.environments import add, environment, follow
from tests.helpers.gpu_driver import StandInDriver

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="the remedies run in a Linux shell"),
]


def site_of(folder):
    return next(folder.glob("lib/python*/site-packages"))


def smoke(lab, folder):
    result = lab.smoke("--env", folder)
    result.problems = {found["name"]: found for found in result.json["problems"]}
    return result


def repair(lab, folder, result):
    wheels = (lab.folder / "some wheels").as_uri()
    follow(result.json["remedy"], UV_FIND_LINKS=wheels, UV_OFFLINE="1", UV_NO_CACHE="1")
    after = smoke(lab, folder)
    assert (after.code, after.json["problems"]) == (0, [])


@pytest.fixture
def healthy(lab):
    wheels = lab.wheel(requires=["dep>=2"]), lab.wheel({"dep/more.py": "a = 1"}, "dep", "2.0")
    return environment(lab.folder / "an env", *wheels)


def test_an_unmet_requirement_names_the_package_that_holds_it_back(lab):
    old = lab.wheel(name="dep"), lab.wheel(name="holder", requires=["dep<2"])
    folder = environment(lab.folder / "an env", lab.wheel(requires=["dep>=2"]), *old)
    lab.wheel(name="dep", version="2.0"), lab.wheel(name="holder", version="3.0")
    result = smoke(lab, folder)
    assert (result.code, result.checks["audit-set"]["status"]) == (1, "not-run")
    assert result.json["cause"].splitlines() == [
        "gadget 1.0 needs dep>=2, and dep 1.0 is installed.",
        "holder 1.0 holds it back: it needs dep<2.",
    ]
    repair(lab, folder, result)


def test_the_cause_is_printed_first_and_no_patch_is_offered(lab, jaxbuild):
    lab.patch()
    folder = environment(lab.folder / "env", lab.wheel(requires=["dep"]))
    own = ("--recipes", lab.recipes, "--patches", lab.patches)
    out = jaxbuild("smoke", "--env", folder, *own).out
    blame, cause, remedy, *_ = out.splitlines()
    assert blame.endswith("This environment is at fault, not the wheels.")
    assert cause == "Cause:  gadget 1.0 needs dep, and none is installed."
    assert remedy.startswith("Remedy: Run `")
    assert out.count("uv pip install") == 1
    assert "jaxbuild wheel" not in out


@pytest.mark.parametrize(("line", "code"), [("gadget>=2", 1), ("dep<2", 0)])
def test_another_packages_requirement_fails_only_if_it_rejects_the_project(lab, line, code):
    wheels = lab.wheel(requires=["dep"]), lab.wheel(name="dep", version="2.0")
    folder = environment(lab.folder / "env", *wheels, lab.wheel(name="user", requires=[line]))
    result = smoke(lab, folder)
    assert result.code == code
    assert f"user 1.0 needs {line}" in result.problems["conflicting-requirements"]["cause"]


def test_what_does_not_apply_is_no_problem(lab):
    lines = ["a; python_version < '3'", "b; extra == 'vendor'", "c; extra == 'other'"]
    unrelated = lab.wheel(name="user", requires=["absent"])
    result = smoke(lab, environment(lab.folder / "env", lab.wheel(requires=lines), unrelated))
    assert (result.code, result.json["problems"], result.json["cause"]) == (0, [], None)


@pytest.mark.parametrize(("version", "code"), [("1.0", 0), ("2.0", 1)])
def test_the_bound_of_a_patch_counts_only_if_it_is_broken(lab, version, code):
    lab.patch()
    spec = lab.patches / "answer" / "patch.toml"
    bound = spec.read_text().replace('"diff"', '"requirements"')
    spec.write_text(bound.replace('file = "fix.diff"', 'require = ["dep<2"]'))
    folder = environment(lab.folder / "env", lab.wheel(), lab.wheel(name="dep", version=version))
    result = smoke(lab, folder)
    assert (result.code, "'dep<2'" in str(result.json["remedy"])) == (code, bool(code))
    assert ("patch:answer" in result.checks) == bool(code)


def test_a_package_that_is_half_removed(lab, healthy):
    (site_of(healthy) / "dep/more.py").unlink()
    result = smoke(lab, healthy)
    assert result.json["cause"] == "dep 2.0 is partly removed. It lacks dep/more.py."
    repair(lab, healthy, result)


def install_over(lab, folder):
    other = environment(lab.folder / "other", lab.wheel({"dep/more.py": ""}, "dep", "1.0"))
    for path in site_of(other).glob("dep*"):
        shutil.copytree(path, site_of(folder) / path.name, dirs_exist_ok=True)


def test_a_package_that_is_installed_twice(lab, healthy):
    install_over(lab, healthy)
    result = smoke(lab, healthy)
    assert list(result.problems) == ["installed-twice"]
    repair(lab, healthy, result)


def test_pips_copy_over_condas(lab, healthy):
    """A record of our own stands in for conda."""
    install_over(lab, healthy)
    files = ["lib/python3/site-packages/dep-1.0.dist-info/METADATA"]
    (healthy / "conda-meta").mkdir()
    record = {"name": "python-dep", "version": "1.0", "files": files}
    (healthy / "conda-meta/python-dep-1.0-0.json").write_text(json.dumps(record))
    (healthy / "conda-meta/damaged.json").write_text("[")
    result = smoke(lab, healthy)
    assert "conda installed dep 1.0" in result.json["cause"]
    assert "pip installed dep 2.0" in result.json["cause"]
    assert re.search(r"remove .* --force python-dep && .* dep==2.0`", result.json["remedy"])


def test_files_that_were_changed_or_left_over_are_only_a_warning(lab, healthy):
    (site_of(healthy) / "dep/old.py").touch()
    (site_of(healthy) / "gadget/__init__.py").write_text("edited = True")
    result = smoke(lab, healthy)
    assert (result.code, set(result.problems)) == (0, {"leftover-files", "changed-files"})


def test_a_copy_on_pythonpath_that_hides_a_good_one(lab, healthy, monkeypatch):
    other = environment(lab.folder / "other", lab.wheel(name="dep"))
    monkeypatch.setenv("PYTHONPATH", str(site_of(other)))
    result = smoke(lab, healthy)
    assert "which is on PYTHONPATH, hides dep 2.0" in result.json["cause"]
    assert result.json["remedy"] == "Run `unset PYTHONPATH`"
    follow(result.json["remedy"], then=[venv_python(healthy), "-c", "import dep.more"])


def test_a_copy_in_the_users_folder_counts_only_if_python_looks_there(lab, monkeypatch):
    folder = environment(lab.folder / "env", lab.wheel(requires=["dep"]))
    settings = folder / "pyvenv.cfg"
    settings.write_text(settings.read_text().replace("packages = false", "packages = true"))
    monkeypatch.setenv("PYTHONUSERBASE", str(environment(lab.folder / "me", lab.wheel(name="dep"))))
    monkeypatch.delenv("PYTHONNOUSERSITE", raising=False)
    assert smoke(lab, folder).code == 0
    monkeypatch.setenv("PYTHONNOUSERSITE", "1")
    assert "needs dep, and none" in smoke(lab, folder).json["cause"]


def test_a_file_in_the_working_folder_that_is_named_like_a_package(lab, healthy):
    Path("gadget.py").write_text("open('ran', 'w')")
    result = smoke(lab, healthy)
    assert "gadget.py is imported" in result.json["cause"]
    assert "installed gadget 1.0" in result.json["cause"]
    repair(lab, healthy, result)
    assert not Path("ran").exists()


@pytest.mark.parametrize("tag", ["py3-none-macosx_11_0_arm64", "cp36-cp36m-linux_x86_64"])
def test_a_package_for_another_python(lab, healthy, tag):
    (site_of(healthy) / "dep-2.0.dist-info/WHEEL").write_text(f"Wheel-Version: 1.0\nTag: {tag}\n")
    result = smoke(lab, healthy)
    assert f"built for another: dep 2.0 ({tag})" in result.json["cause"]
    repair(lab, healthy, result)


def test_an_emulated_python_is_blamed_for_missing_instructions(lab, healthy, monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "riscv64")
    assert smoke(lab, healthy).code == 0
    lab.recipe("sys.exit('RuntimeError: This version of jaxlib was built using AVX instructions')")
    assert "with a Python for linux-riscv64" in smoke(lab, healthy).json["remedy"]


def test_plugins_that_clash(lab):
    plugins = [
        lab.wheel(name=f"jax_cuda{n}_plugin", version=v) for n, v in ((12, "0.9"), (13, "1.0"))
    ]
    folder = environment(lab.folder / "env", lab.wheel(), *plugins)
    result = smoke(lab, folder)
    assert result.json["remedy"].endswith(" jax-cuda12-plugin`")
    repair(lab, folder, result)


@pytest.mark.parametrize(
    ("error", "cause"),
    [("Unable to load cuSPARSE", "LD_LIBRARY_PATH hides"), ("TPU is already in use", "Another")],
)
def test_a_hidden_library_is_blamed_only_for_what_it_causes(lab, monkeypatch, error, cause):
    """Text files stand in for the libraries, and a probe for the loader's failure."""
    lab.patch()
    lab.recipe(f"sys.exit('RuntimeError: {error}')")
    own = lab.wheel({"link/lib/liblink.so.12": "new library"}, "link", "12.9")
    folder = environment(lab.folder / "env", lab.wheel(requires=["link"]), own)
    (toolkit := lab.folder / "toolkit").mkdir()
    (toolkit / "liblink.so.12.1.105").write_text("old")
    (toolkit / "liblink.so.12").symlink_to("liblink.so.12.1.105")
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{toolkit}:/other")
    result = smoke(lab, folder)
    assert result.json["cause"].startswith(cause)
    hidden = result.problems["hidden-library"]
    assert re.search(r"liblink.so.12 in .* is 12.1.105, .* from link 12.9", hidden["cause"])
    assert hidden["remedy"] == "Run `export LD_LIBRARY_PATH=/other`"
    assert "jaxbuild wheel" not in result.out


def real(folder, *requirements):
    environment(folder)
    return add(folder, *requirements)


@pytest.fixture
def stand_in_jax(lab):
    """A jax that the shipped recipes know, whose import runs the given code."""

    def make(code):
        files = {"jax/__init__.py": "import dep", "jax/scipy/linalg.py": ""}
        files["jax/numpy.py"] = "from unittest.mock import MagicMock as arange"
        jax = lab.wheel(files, "jax", "0.7.2", requires=["dep"])
        dep = lab.wheel({"dep/__init__.py": code, "dep/more.py": ""}, "dep")
        return environment(lab.folder / "env", jax, lab.wheel(name="jaxlib", version="0.7.2"), dep)

    return make


def test_an_unknown_failure_keeps_its_traceback_and_guesses_nothing(lab, stand_in_jax):
    result = smoke(lab, stand_in_jax("raise KeyError('new')"))
    assert result.json["cause"].endswith("recognize the cause. The error was raised in dep.")
    assert re.search(r"dep/__init__.py.*KeyError", result.problems["unknown"]["evidence"], re.S)


def test_a_known_failure_that_a_variable_causes_gets_a_command(lab, stand_in_jax, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--gone")
    code = "import os; assert not os.getenv('XLA_FLAGS'), 'Unknown flags in XLA_FLAGS: --gone'"
    folder = stand_in_jax(code)
    result = smoke(lab, folder)
    assert "--gone" in result.json["cause"]
    follow(result.json["remedy"], then=[venv_python(folder), "-c", "import jax"])


def test_a_check_that_fails_for_no_known_cause_still_has_a_cause_and_a_command(lab, healthy):
    lab.recipe("for name in ORDER['reports']: report(name, 'failed', detail='gives 3')")
    result = smoke(lab, healthy)
    assert "gives 3" in result.json["cause"]
    assert "`jaxbuild env gadget==1.0 " in result.json["remedy"]


def test_a_leftover_file_is_the_cause_if_the_traceback_leads_to_it(lab, stand_in_jax):
    folder = stand_in_jax("import dep.more")
    (site_of(folder) / "dep/more").mkdir()
    (site_of(folder) / "dep/more/__init__.py").write_text("raise KeyError('old')")
    result = smoke(lab, folder)
    assert result.json["cause"].endswith("earlier version: dep/more/__init__.py.")
    assert f"rm -r {shlex.quote(str(site_of(folder) / 'dep'))} && " in result.json["remedy"]
    wheels = (lab.folder / "some wheels").as_uri()
    follow(result.json["remedy"], UV_FIND_LINKS=wheels, UV_OFFLINE="1", UV_NO_CACHE="1")
    subprocess.run([venv_python(folder), "-c", "import jax"], check=True)


def test_the_first_use_is_enclosed_if_libtpu_is_on_pythonpath(lab, stand_in_jax, monkeypatch):
    """An empty package stands in for libtpu."""
    monkeypatch.setattr(devices, "PCI_DEVICES", lab.folder / "no devices")
    other = environment(lab.folder / "other", lab.wheel(name="libtpu"))
    monkeypatch.setenv("PYTHONPATH", str(site_of(other)))
    (seen := lab.folder / "namespaces").touch()
    note = f"print(os.readlink('/proc/self/ns/net'), file=open({str(seen)!r}, 'a'))"
    smoke(lab, stand_in_jax(f"import os, libtpu; {note}"))
    assert bool(seen.read_text()) == bool(devices.namespace_command())
    assert str(Path("/proc/self/ns/net").readlink()) not in seen.read_text()


def test_a_variable_of_the_users_that_breaks_the_import(lab, stand_in_jax, monkeypatch):
    monkeypatch.setenv("JAX_BAD", "secret")
    monkeypatch.setenv("JAX_GOOD", "1")
    folder = stand_in_jax("import os; assert 'JAX_BAD' not in os.environ")
    result = smoke(lab, folder)
    assert result.json["remedy"].startswith("Run `unset JAX_BAD`")
    assert "secret" not in result.out
    follow(result.json["remedy"], then=[venv_python(folder), "-c", "import jax"])


@pytest.mark.optin
@pytest.mark.registry
@pytest.mark.parametrize(
    ("requirements", "then", "words"),
    [
        ("jax==0.6.2", "ml_dtypes==0.4.1", "needs ml-dtypes>=0.5.0, and ml-dtypes 0.4.1 is"),
        ("jax==0.4.30", "ml_dtypes==0.3.2", "ml_dtypes was built for another major version"),
        ("jax==0.4.23", "jaxlib==0.6.2", "needs jaxlib==0.4.23"),
    ],
)
def test_a_real_environment_is_repaired_by_its_remedy(jaxbuild, requirements, then, words):
    folder = add(real(Path("env").resolve(), requirements), "--no-deps", then)
    found = jaxbuild("smoke", "--env", folder, "--json").json
    assert words in found["cause"]
    follow(found["remedy"])
    subprocess.run([venv_python(folder), "-c", "import jax.scipy.linalg"], check=True)


@pytest.mark.optin
@pytest.mark.registry
@pytest.mark.needs("cc")
def test_a_real_nvjitlink_that_hides_pips(jaxbuild, monkeypatch):
    """A stand-in for the driver shows a GPU."""
    folder = real(Path("env").resolve(), "jax[cuda12]==0.6.2")
    add(folder, "--target", "old", "nvidia-nvjitlink-cu12==12.1.105")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(Path("old/nvidia/nvjitlink/lib").resolve()))
    StandInDriver(Path("driver").resolve(), monkeypatch)
    result = jaxbuild("smoke", "--env", folder)
    assert result.code == 1
    assert re.search(r"libnvJitLink.so.12 in .* is 12.1.105, .*nvjitlink-cu12 12.\d", result.out)
    assert "Remedy: Run `unset LD_LIBRARY_PATH`" in result.out
    assert "jaxbuild wheel" not in result.out
    assert load_failures()["cuda-not-started"].remedy not in " ".join(result.out.split())
    assert result.out.count("Remedy:") == 1


@pytest.mark.optin
@pytest.mark.registry
@pytest.mark.parametrize(
    "requirements",
    [
        "jax[cpu]==0.4.13 numpy<2 scipy<1.13",
        "jax[cpu]==0.4.23 numpy<2 scipy<1.13",
        *(f"jax=={v}" for v in ("0.4.30", "0.4.38", "0.5.3", "0.6.2", "0.7.2", "0.8.2", "0.9.2")),
        "jax==0.10.2 flax pip",
        "jax==0.6.2 jax-cuda12-plugin==0.6.2",
        "jax==0.6.2 numpyro==0.19.0 tensorflow-probability==0.25.0 einops",
    ],
)
def test_a_healthy_environment_gets_no_false_alarm(jaxbuild, requirements):
    folder = real(Path("env").resolve(), *requirements.split())
    found = jaxbuild("smoke", "--env", folder, "--json").json
    assert found["status"] == "passed"
    warnings = {"optional-module", "cuda-library-not-loaded"}  # NVIDIA's libraries are left out.
    assert {problem["name"] for problem in found["problems"]} <= warnings


@pytest.mark.parametrize(("version", "left_out"), [("0.4.30", 2), ("0.6.2", 0)])
def test_upstreams_tridiagonal_bugs_are_known_issues_of_a_stock_jax(lab, version, left_out):
    """The stand-in has only the versions, so that no kernel runs."""
    wheels = (lab.wheel(name=name, version=version) for name in ("jax", "jaxlib"))
    issues = smoke(lab, environment(lab.folder / "env", *wheels)).json["known_issues"]
    assert len([issue for issue in issues if "have a fix" in issue["summary"]]) == left_out


def test_a_folder_that_cannot_be_read_does_not_stop_the_diagnosis(lab, monkeypatch):
    """Root may read any folder, but a name that is too long raises in the same calls."""
    folder = environment(lab.folder / "env", lab.wheel({"gadget/libcore.so": "x"}))
    for variable in ("PYTHONPATH", "LD_LIBRARY_PATH"):
        monkeypatch.setenv(variable, f"/{'x' * 300}/lib")
    assert smoke(lab, folder).code == 0
