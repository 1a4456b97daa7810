"""--with and --check. The patch makes gadget's answer 42, where the stock wheel has 41."""

import pytest

from jaxbuild.support import processes
from tests.commands.test_smoke import environment, stored
from tests.helpers.demo import write
from tests.helpers.wheels import make_wheel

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


def test_an_old_release_gets_the_package_of_its_time_if_the_newest_fails(lab, server, build):
    addon(lab, server, "1.0", "2020-01-01")
    addon(lab, server, "1.1", "2020-06-01")
    addon(lab, server, "2.0", "2020-06-02", "from gadget import novelty")
    result = build("--with", "addon")
    detail = result.checks["with:addon"]["detail"]
    assert result.code == 0
    assert detail.startswith("With addon 1.1 and the other packages as of 2020-06-01")
    assert "With addon 2.0: It exited with 1: ImportError: cannot import name 'novelty'" in detail


def test_an_older_package_does_not_hide_what_a_patch_broke(lab, server, build):
    addon(lab, server, "1.0", "2020-01-01")
    addon(lab, server, "2.0", "2022-01-01", "import gadget; assert gadget.answer == 41")
    result = build("--with", "addon")
    assert result.code == 1
    assert "so our patches are the cause" in result.checks["with:addon"]["detail"]


def test_a_failure_that_a_patch_causes_stays_with_the_wheels(lab, build):
    build()
    result = lab.smoke("out", *script(lab, "assert gadget.answer == 41"))
    assert "so our patches are the cause" in result.checks["check:my tést"]["detail"]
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
    assert "could not be tried on the stock wheels" in result.checks["check:my tést"]["detail"]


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
    write(lab.folder / "other" / "my tést.py", "")
    for arguments, message in [
        (["--with", "adon"], "no index has a project named adon"),
        (["--with=-r x"], "is not a requirement"),
        (["--check", "absent.py"], "there is no file absent.py"),
        ([*script(lab, ""), "--check", "other/my tést.py"], "two scripts"),
        ([*script(lab, ""), "--no-smoke"], "--no-smoke runs no tests"),
    ]:
        result = build(*arguments)
        assert (result.code, message in result.err) == (2, True), result.err
    assert not (lab.folder / "out").exists()


def test_a_script_that_stock_skips_does_not_clear_the_patches(lab, build):
    result = build(*script(lab, "sys.exit(77 if gadget.answer == 41 else 1)"))
    assert "could not be tried on the stock wheels" in result.checks["check:my tést"]["detail"]


def test_a_script_beside_a_checkout_is_refused(lab, build):
    write(lab.folder / "gadget/__init__.py", "answer = 43")
    result = build(*script(lab, "assert gadget.answer == 43"))
    assert (result.code, "would import the gadget beside it" in result.err) == (2, True)


def test_a_package_with_no_module_is_not_called_imported(server, build):
    make_wheel(server.files, "meta", "1.0", {})
    assert build("--with", "meta").checks["with:meta"]["status"] == "not-run"


def test_the_url_of_a_package_stays_private(lab, server, build, monkeypatch):
    monkeypatch.setattr("jaxbuild.download.indexes._default_index", lambda: server.index)
    commands, run = [], processes.run
    monkeypatch.setattr(processes, "run", lambda c, **more: commands.append(c) or run(c, **more))
    wheel = lab.wheel(name="addon", folder=server.files)
    url = f"{server.url}/files/{wheel.name}".replace("//", "//me:hunter2@")
    result = build("--with", f"addon @ {url}")
    assert [(found["name"], found["public"]) for found in result.json["dependencies"]] == [
        ("addon", False)
    ]
    assert "'install'" in str(commands) and "hunter2" not in str(commands)
