import base64
import os
import time
from pathlib import Path

import pytest

from jaxbuild.tools import processes, venvs
from tests.helpers.commands import current_cache
from tests.helpers.wheels import make_wheel


def test_dependencies_are_resolved_and_recorded_and_then_serve_offline(lab, server):
    for version in ("1.0", "2.0", "3.0"):
        lab.wheel(name="helper", version=version, folder=server.files)
    arguments = (lab.wheel(requires=["helper<3"]), "--index-url", server.index)
    assert lab.smoke(*arguments).checks["install"]["detail"] == "with helper 2.0"
    server.requests.clear()
    assert lab.smoke(*arguments, "--offline").json["evidence"] == "hardware"
    assert not server.requests


def test_a_damaged_environment_is_made_again(lab, fetcher):
    lab.recipe("import gadget\nfor name in ORDER['reports']: report(name)")
    wheel = lab.wheel()
    lab.smoke(wheel)
    for module in current_cache().root.glob("environments/*/**/site-packages/*/__init__.py"):
        module.write_text("damaged(")
    assert lab.smoke(wheel).json["status"] == "passed"


def test_after_a_day_dependencies_are_resolved_again_unless_offline(lab, server, monkeypatch):
    lab.wheel(name="helper", folder=server.files)
    arguments = (lab.wheel(requires=["helper"]), "--index-url", server.index)
    lab.smoke(*arguments)
    lab.wheel(name="helper", version="2.0", folder=server.files)
    assert lab.smoke(*arguments).checks["install"]["detail"] == "with helper 1.0"
    tomorrow = time.time() + 25 * 60 * 60
    monkeypatch.setattr(venvs.time, "time", lambda: tomorrow)
    assert lab.smoke(*arguments, "--offline").checks["install"]["detail"] == "with helper 1.0"
    assert lab.smoke(*arguments).checks["install"]["detail"] == "with helper 2.0"


def test_an_index_that_lacks_a_required_version_fails_the_install(lab, server):
    lab.wheel(name="helper", folder=server.files)
    result = lab.smoke(lab.wheel(requires=["helper>=2"]), "--index-url", server.index)
    install = result.checks["install"]
    assert (result.code, install["status"], install["blame"]) == (3, "failed", "machine")
    assert "helper>=2" in result.checks["install"]["detail"]
    assert result.checks["solve"]["status"] == "not-run"


def test_requirements_that_conflict_are_the_fault_of_the_wheels(lab, server):
    lab.wheel(name="helper", folder=server.files)
    lab.wheel(name="helper", version="2.0", folder=server.files)
    lab.wheel(name="other", requires=["helper==2.0"], folder=server.files)
    wheel = lab.wheel(requires=["helper==1.0", "other==1.0"])
    result = lab.smoke(wheel, "--index-url", server.index)
    install = result.checks["install"]
    assert (result.code, install["status"], install["blame"]) == (1, "failed", "wheels")


def test_an_index_that_is_down_is_an_error_and_no_failed_check(lab, monkeypatch):
    monkeypatch.setenv("PIP_RETRIES", "0")
    result = lab.smoke(lab.wheel(requires=["helper"]))
    assert (result.code, result.json["error"]["code"]) == (4, 4)


def test_a_refused_login_is_an_error_and_no_failed_check(lab, server):
    server.faults += [lambda handler: handler.answer(401)] * 5
    assert lab.smoke(lab.wheel(requires=["helper"]), "--index-url", server.index).code == 4


def test_offline_with_an_empty_cache_says_what_to_do(lab):
    result = lab.smoke(lab.wheel(requires=["helper"]), "--offline")
    assert result.code == 4
    assert "without --offline" in result.json["error"]["remedy"]


def test_pips_settings_reach_uv_and_its_password_reaches_nothing_else(lab, server, monkeypatch):
    lab.wheel(name="helper", folder=server.files)
    lab.wheel(name="local", folder=(links := lab.folder / "links, with spaces"))
    monkeypatch.setenv("PIP_INDEX_URL", server.index.replace("//", "//me:s3cret@"))
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", (lab.folder / "absent").as_uri())
    monkeypatch.setenv("UV_INDEX", "http://127.0.0.1:9/")
    commands, start = [], processes._start
    monkeypatch.setattr(processes, "_start", lambda *a: commands.append(a[0]) or start(*a))
    result = lab.smoke(lab.wheel(requires=["helper", "local"]), "--find-links", links)
    assert result.checks["install"]["detail"] == "with helper 1.0, local 1.0"
    login = "Basic " + base64.b64encode(b"me:s3cret").decode()
    assert any(login in headers.values() for _, headers in server.requests)
    assert "s3cret" not in str(commands) + result.out + result.err
    for file in Path(os.environ["JAXBUILD_CACHE"]).rglob("*"):
        assert file.is_symlink() or file.is_dir() or b"s3cret" not in file.read_bytes(), file


def test_a_cache_with_spaces_and_accents_works(lab, server, monkeypatch):
    monkeypatch.setenv("JAXBUILD_CACHE", str(lab.folder / "mon caché #1"))
    lab.recipe(checks="device = { name = 'card' }\ndevice_packages = ['big']")
    result = lab.smoke(lab.wheel(requires=["big"]), "--index-url", server.index)
    assert (result.code, result.checks["solve"]["status"]) == (0, "passed")


@pytest.mark.parametrize(("strategy", "version"), [("", "1.0"), ("unsafe-best-match", "9.0")])
def test_a_private_index_of_uvs_hides_a_public_one(lab, server, monkeypatch, strategy, version):
    make_wheel(server.files, "helper", "9.0", {"helper.py": ""})
    project = lab.folder / "private" / "helper"
    project.mkdir(parents=True)
    wheel = make_wheel(project, "helper", "1.0", {"helper.py": ""})
    (project / "index.html").write_text(f'<a href="{wheel.name}">{wheel.name}</a>')
    monkeypatch.delenv("PIP_INDEX_URL")
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    monkeypatch.setenv("UV_DEFAULT_INDEX", server.index)
    monkeypatch.setenv("UV_INDEX", project.parent.as_uri())
    monkeypatch.setenv("UV_INDEX_STRATEGY", strategy)
    result = lab.smoke(lab.wheel(requires=["helper"]))
    assert result.checks["install"]["detail"] == f"with helper {version}"
