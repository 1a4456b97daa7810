"""--with and --check. The patch makes gadget's answer 42, where the stock wheel has 41."""

import io
import tarfile
import tomllib

import pytest

from jaxbuild.tools import processes
from tests.helpers.demo import write
from tests.helpers.kits import make_kit, run_kit
from tests.helpers.lab import ALL_PASS
from tests.helpers.wheels import make_wheel
from tests.workflows.test_smoke import environment, stored

pytestmark = pytest.mark.slow


@pytest.fixture
def build(lab, server):
    lab.patch()
    publish(server, lab.wheel(folder=server.files), "2020-06-01")
    where = ("--platform", lab.platform, "--out", "out", "--index-url", server.index)
    return lambda *more: lab.run("wheel", *where, *more)


def publish(server, wheel, day):
    server.attributes[wheel.name] = {"data-upload-time": f"{day}T12:00:00Z"}


def addon(lab, server, version, day, code="", **more):
    files = {"addon/__init__.py": code}
    publish(server, lab.wheel(files, "addon", version, folder=server.files, **more), day)


def script(lab, code):
    write(lab.folder / "my tést.py", f"import gadget, sys\n{code}\n")
    return "--check", "my tést.py"


def test_a_package_is_installed_under_the_sets_pins_and_imported(lab, server, build):
    addon(lab, server, "1.0", "2021-01-01", "import gadget; assert gadget.answer == 42")
    addon(lab, server, "2.0", "2022-01-01", requires=["gadget>=2"])
    result = build("--with", "addon", *script(lab, "import addon; print('all well')"))
    assert result.code == 0
    assert result.checks["with:addon"]["detail"] == "With addon 1.0: imported addon."
    assert result.checks["check:my tést"]["detail"] == "With addon 1.0: all well."
    assert "addon" not in result.checks["install"]["detail"]


def test_a_projects_modules_are_found_whatever_their_names(lab, server, build):
    files = {"space/inner/__init__.py": "", "space/inner/rare.py": "1/0", "tests/a.py": "1/0"}
    make_wheel(server.files, "Other_Name", "1.0", files)
    detail = build("--with", "Other_Name>=1").checks["with:other-name"]["detail"]
    assert detail == "With other-name 1.0: imported space.inner."


def test_a_package_that_fails_is_not_tried_at_an_older_date_unless_asked(lab, server, build):
    addon(lab, server, "1.0", "2020-01-01")
    addon(lab, server, "1.1", "2020-06-01")
    addon(lab, server, "2.0", "2020-06-02", "from gadget import novelty")
    result = build("--with", "addon")
    check = result.checks["with:addon"]
    assert (result.code, check["blame"]) == (1, "test")
    assert check["remedy"].endswith("--as-of 2020-06-01")
    dated = build("--with", "addon", "--as-of", "2020-06-01")
    (found,) = dated.json["dependencies"]
    assert (dated.code, found["version"], found["tested"]) == (0, "1.1", True)
    assert lab.smoke("out", "--index-url", server.index).checks["with:addon"]["status"] == "passed"


def test_an_older_package_does_not_hide_what_a_patch_broke(lab, server, build):
    addon(lab, server, "1.0", "2020-01-01")
    addon(lab, server, "2.0", "2022-01-01", "import gadget; assert gadget.answer == 41")
    result = build("--with", "addon")
    assert result.code == 1
    assert result.checks["with:addon"]["blame"] == "wheels"
    assert "are the cause" in result.checks["with:addon"]["detail"]


def test_a_failure_that_a_patch_causes_stays_with_the_wheels(lab, build):
    build()
    result = lab.smoke("out", *script(lab, "assert gadget.answer == 41"))
    assert result.checks["check:my tést"]["blame"] == "wheels"
    assert "are the cause" in result.checks["check:my tést"]["detail"]
    assert (lab.smoke("out").code, stored(lab)["status"]) == (1, "failed")
    assert lab.smoke("out", *script(lab, "pass")).code == 0


def test_a_failure_that_stock_has_too_fails_only_that_run(lab, build):
    build()
    result = lab.smoke("out", *script(lab, "typo"))
    detail = result.checks["check:my tést"]["detail"]
    assert (result.code, "NameError" in detail, "are not the cause" in detail) == (1, True, True)
    assert (stored(lab)["status"], lab.smoke("out").code) == ("passed", 0)


def test_without_the_stock_wheels_no_cause_is_claimed(lab, server, build, monkeypatch):
    build()
    monkeypatch.setenv("JAXBUILD_CACHE", str(lab.folder / "another cache"))
    result = lab.smoke("out", "--offline", *script(lab, "typo"))
    assert "not be tried" in result.checks["check:my tést"]["detail"]
    assert (result.checks["check:my tést"]["blame"], stored(lab)["status"]) == ("test", "passed")


def test_a_package_that_cannot_be_installed_fails_only_its_own_check(lab, server, build):
    addon(lab, server, "2.0", "2022-01-01", requires=["gadget>=2"])
    checks = build("--with", "addon").checks
    assert (checks["with:addon"]["status"], checks["solve"]["status"]) == ("failed", "passed")
    assert "gadget>=2" in checks["with:addon"]["detail"]


def test_a_script_can_say_that_it_cannot_run_here(lab, build):
    check = build(*script(lab, "print('needs two GPUs'); sys.exit(77)")).checks["check:my tést"]
    assert (check["status"], check["detail"]) == ("not-run", "needs two GPUs")


def test_an_existing_environment_is_tested_with_what_it_has(lab):
    folder = environment(lab.folder / "env", lab.wheel(), lab.wheel(name="addon"))
    result = lab.smoke("--env", folder, "--with", "addon", *script(lab, "import addon"))
    assert (result.code, result.checks["check:my tést"]["status"]) == (0, "passed")
    result = lab.smoke("--env", folder, "--with", "addon>1")
    assert (result.code, "lacks addon>1" in result.err) == (2, True)


def test_bad_input_is_named_before_anything_is_built(lab, build):
    write(lab.folder / "other" / "my tést.py", "pass")
    write(lab.folder / "empty.py", "# Nothing yet.\n'Soon.'")
    write(lab.folder / "cells.ipynb", '{"cells": []}')
    for arguments, message in [
        (["--with", "adon"], "no index has a project named adon"),
        (["--with=-r x"], "is not a requirement"),
        (["--check", "absent.py"], "there is no file absent.py"),
        ([*script(lab, ""), "--check", "other/my tést.py"], "two scripts"),
        (["--check", "empty.py"], "has no code to run"),
        (["--check", "cells.ipynb"], "is a notebook"),
        (["--check", "other"], "holds no file named test_*.py"),
        (["--check-data", "other"], "Add --check"),
        ([*script(lab, ""), "--check-data", "absent"], "there is no absent"),
        (["--with", f"mine @ {lab.folder.as_uri()}"], "not that of a wheel or an sdist"),
        (["--as-of", "June"], "--as-of"),
        ([*script(lab, ""), "--no-smoke"], "--no-smoke runs no tests"),
    ]:
        result = build(*arguments)
        assert (result.code, message in result.err) == (2, True), result.err
    assert not (lab.folder / "out").exists()


def test_a_script_that_stock_skips_is_not_compared(lab, build):
    result = build(*script(lab, "sys.exit(77 if gadget.answer == 41 else 1)"))
    assert "not be tried" in result.checks["check:my tést"]["detail"]


def test_a_script_beside_a_checkout_is_refused(lab, build):
    write(lab.folder / "gadget/__init__.py", "answer = 43")
    result = build(*script(lab, "assert gadget.answer == 43"))
    assert (result.code, "gadget beside it" in result.err) == (2, True)


def test_a_package_with_no_module_is_not_called_imported(server, build):
    make_wheel(server.files, "meta", "1.0", {})
    assert build("--with", "meta").checks["with:meta"]["status"] == "not-run"


def test_the_url_of_a_package_stays_private(lab, server, build, monkeypatch):
    monkeypatch.setattr("jaxbuild.tools.download.indexes._default_index", lambda: server.index)
    commands, run = [], processes.run
    monkeypatch.setattr(processes, "run", lambda c, **more: commands.append(c) or run(c, **more))
    wheel = lab.wheel(name="addon", folder=server.files)
    url = f"{server.url}/files/{wheel.name}".replace("//", "//me:hunter2@")
    result = build("--with", f"addon @ {url}")
    assert [(found["name"], found["public"]) for found in result.json["dependencies"]] == [
        ("addon", False)
    ]
    assert "'install'" in str(commands) and "hunter2" not in str(commands)


def test_a_missing_extra_fails_and_a_false_marker_is_not_run(lab, server, build):
    addon(lab, server, "1.0", "2020-01-01", extras=["Fast_er"])
    assert build("--with", "addon[fast-er]").code == 0
    missing = build("--with", "addon[nope]")
    assert (missing.code, missing.checks["with:addon"]["blame"]) == (1, "test")
    skipped = build("--with", "addon; python_version < '3'")
    assert (skipped.code, skipped.checks["with:addon"]["status"]) == (0, "not-run")


def publish_sdist(lab, server, backend):
    """Its own backend hands over a wheel that lies in it, so no build tool is needed."""
    wheel = lab.wheel(name="addon", folder=lab.folder / "prebuilt")
    table = "[build-system]\nrequires = []\nbuild-backend = 'own'\nbackend-path = ['.']\n"
    files = {
        "pyproject.toml": table.encode(),
        "own.py": f"import shutil\ndef build_wheel(folder, *_, **__):\n    {backend}\n".encode(),
        wheel.name: wheel.read_bytes(),
    }
    with tarfile.open(server.files / "addon-1.0.tar.gz", "w:gz") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(f"addon-1.0/{name}")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))


def test_a_package_with_only_an_sdist_is_built_also_for_a_kit(lab, server, build):
    name = "addon-1.0-py3-none-any.whl"
    publish_sdist(lab, server, f"shutil.copy({name!r}, folder); return {name!r}")
    result = build("--with", "addon")
    assert (result.code, result.checks["with:addon"]["status"]) == (0, "passed")
    packages = tomllib.loads((lab.folder / "out/pylock.toml").read_text())["packages"]
    assert packages[0]["sdist"]["name"] == "addon-1.0.tar.gz"
    ran = run_kit(make_kit(lab, "--index-url", server.index))
    assert (ran.code, "with:addon: 1 passed" in ran.out) == (0, True)


def test_an_sdist_that_does_not_build_is_the_tests_failure(lab, server, build):
    publish_sdist(lab, server, "raise RuntimeError('no Fortran here')")
    result = build("--with", "addon")
    check = result.checks["with:addon"]
    assert (result.code, check["blame"], "no Fortran here" in check["detail"]) == (1, "test", True)


@pytest.fixture
def with_helper(lab, server):
    """gadget needs `helper`, and its probe fails with helper 1.0. `addon` needs that version."""
    lab.recipe(f"import helper\nassert helper.ok\n{ALL_PASS}")
    publish(server, lab.wheel(requires=["helper"], folder=server.files), "2019-01-01")
    for version, day, ok in [("1.0", "2019", False), ("2.0", "2021", True), ("3.0", "2022", True)]:
        wheel = make_wheel(server.files, "helper", version, {"helper.py": f"ok = {ok}"})
        publish(server, wheel, f"{day}-01-01")
    where = ("--platform", lab.platform, "--out", "out", "--index-url", server.index)
    return lambda *more: lab.run("wheel", *where, *more)


def test_every_check_runs_with_the_versions_that_a_package_needs(lab, server, with_helper):
    addon(lab, server, "1.0", "2021-06-01", requires=["helper<3"])
    result = with_helper("--with", "addon")
    assert result.checks["install"]["packages"] == {"helper": "2.0"}
    found = [(other["version"], other["tested"]) for other in result.json["dependencies"]]
    assert found == [("1.0", True), ("2.0", True)]


@pytest.mark.parametrize("choice", ["--with=addon", "--as-of=2020-01-01", "--as-of=2018-01-01"])
def test_versions_that_the_user_chose_do_not_condemn_the_wheels(lab, server, with_helper, choice):
    addon(lab, server, "1.0", "2019-06-01", requires=["helper<2"])
    result = with_helper(choice)
    blamed = {check["blame"] for check in result.checks.values() if check["status"] == "failed"}
    assert (result.code, blamed) == (1, {"test"})
    assert with_helper("--no-smoke").code == 0


def test_a_package_that_is_tried_later_keeps_the_sets_versions_if_it_can(lab, server, with_helper):
    assert with_helper("--as-of", "2021-06-01").code == 0
    addon(lab, server, "1.0", "2020-01-01", requires=["helper"])
    addon(lab, server, "2.0", "2020-01-01", requires=["helper<2"])
    for wanted, version in [("addon<2", "2.0"), ("addon==2", "1.0")]:
        result = lab.smoke("out", "--with", wanted, "--index-url", server.index)
        assert (result.code, result.checks["with:addon"]["packages"]["helper"]) == (0, version)
    assert "helper 1.0 in place of the set's 2.0" in result.checks["with:addon"]["detail"]


def test_a_locked_date_does_not_condemn_the_wheels_unless_they_fail_without_it(
    lab, server, with_helper
):
    lines = ["schema = 1", "[[sets]]", f"platform = '{lab.platform}'", "as-of = 2020-01-01"]
    lines += [f"recipes = '{lab.recipes}'", f"index-url = '{server.index}'"]
    write(lab.folder / "jaxbuild.toml", "\n".join(lines))

    def blames():
        assert lab.jaxbuild("lock").code == 0
        (built,) = lab.jaxbuild("build", "--locked", "--json").json["sets"]
        return {check["blame"] for check in built["report"]["checks"]} - {None}

    assert blames() == {"test"}
    lab.recipe("sys.exit(1)")
    assert blames() == {"wheels"}


def test_a_package_that_does_not_install_leaves_the_sets_own_tests_alone(lab, server, build):
    addon(lab, server, "1.0", "2020-01-01")
    lab.wheel(name="misfit", requires=["gadget>=2"], folder=server.files)
    build("--with", "addon", *script(lab, "import addon"))
    result = lab.smoke("out", "--with", "misfit", "--index-url", server.index)
    names = ("with:addon", "check:my tést", "with:misfit")
    assert [result.checks[name]["status"] for name in names] == ["passed", "passed", "failed"]


@pytest.mark.parametrize(("answers", "blame"), [((42,), "wheels"), ((41, 42), "machine")])
def test_a_limit_that_only_our_wheels_reach_is_their_fault(lab, build, answers, blame):
    code = f"if gadget.answer in {answers}: raise OSError(24, 'Too many open files')"
    assert build(*script(lab, code)).checks["check:my tést"]["blame"] == blame
