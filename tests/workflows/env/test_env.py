"""`jaxbuild env` from end to end, with the real uv and git, on stand-in packages."""

import hashlib
import json
import shutil
import subprocess
import sys

import pytest
from uv import find_uv_bin

from tests.helpers.demo import write
from tests.helpers.wheels import make_wheel

pytestmark = pytest.mark.slow
DAY = ("--as-of", "2021-06-01")


def changes_in(made):
    return {change["name"]: change["used"] for change in made["changes"]}


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_an_old_release_runs_and_its_lock_makes_it_again(world, tmp_path):
    world.demo.patch()
    world.wheel("helper", "1")
    world.wheel("helper", "2", "2022-06-01")
    # Like gym: only the tools of its own time build it, and it has a malformed requirement.
    world.sdist("gym", "2021-02-01", requires=["helper>=1."], more="old = true")
    world.wheel("lib", "5", "2022-02-01", requires=["gym", "demo[cuda]", "engine==2.0+cuda11"])
    script = write(tmp_path / "work.py", "import gym, lib, demo\nassert demo.answer() == 42\n")

    made = world.made("--check", script, project="lib==5")

    assert (made["as_of"], made["jax"], made["folder"]) == ("2022-02-01", "1.0", str(world.out))
    assert changes_in(made) == {"demo": "demo 1.0", "engine": "engine 1.0", "gym": "helper>=1"}
    assert {c["name"]: c["status"] for c in made["checks"]}["check:work"] == "passed"
    installed = world.installed()
    assert installed["helper"] == "1" and "+jb." in installed["demo"]

    kept, again = tmp_path / "kept", tmp_path / "again"
    shutil.copytree(world.out / "wheels", kept / "wheels")
    shutil.copy(world.out / "pylock.toml", kept)
    shutil.rmtree(world.out)
    shutil.rmtree(world.demo.cache)
    uv = [find_uv_bin(), "--no-config", "--no-cache", "-q"]
    subprocess.run([*uv, "venv", "--python", sys.executable, again], check=True)
    subprocess.run([*uv, "pip", "sync", "--python", again, kept / "pylock.toml"], check=True)
    assert world.installed(again) == installed
    assert world.run("import demo; print(demo.answer())", again) == "42"


def test_a_checkout_gets_its_date_and_is_editable_and_untouched(world, tmp_path):
    other = tmp_path / "other repository"
    for day, code in (("2021-03-01", "age = 'then'"), ("2023-03-01", "age = 'now'")):
        world.source(other, "other", code=code)
        world.commit(other, day)
    world.source(world.project, "mine", requires=["demo<3"], code="word = 'first'")
    world.requires("-e .", f"git+{other.as_uri()}#egg=other")
    world.commit(world.project, "2021-06-01")
    before = files_in(world.project)

    made = world.made()

    assert (made["as_of"], made["jax"]) == ("2021-06-01", "1.0")
    assert list(changes_in(made)) == ["other"]
    assert files_in(world.project) == before and not (world.project / "debris.egg-info").exists()
    write(world.project / "mine/__init__.py", "word = 'edited'")
    assert world.run("import mine, other; print(mine.word, other.age)") == "edited then"


def test_a_failure_never_costs_a_working_environment(world, tmp_path):
    world.requires("demo")
    world.made(*DAY)
    before = files_in(world.out)

    failed = world.env("--json", "--check", write(tmp_path / "bad.py", "raise SystemExit(3)"))
    assert (failed.code, failed.json["status"]) == (1, "failed")
    assert failed.json["folder"] == f"{world.out}.jaxbuild-failed"
    world.sdist("broken", "2022-06-01", more="old = true")
    world.requires("demo", "broken")
    refused = world.env("--as-of", "2023-06-01")
    assert refused.code == 1 and "--without broken" in refused.err
    assert files_in(world.out) == before

    made = world.made("--as-of", "2023-06-01", "--without", "broken")
    assert changes_in(made) == {"broken": None}
    assert world.installed() == {"demo": "3.0", "engine": "3.0"}
    assert [path.name for path in tmp_path.glob("an env*")] == ["an env"]


def test_a_script_that_opens_a_relative_path_is_told_where_it_started(world):
    world.requires("demo")
    write(world.project / "config.json", "{}")
    script = write(world.project / "train.py", "open('config.json')")
    result = world.env(*DAY, "--json", "--check", script)
    (failed,) = [check for check in result.json["checks"] if check["status"] == "failed"]
    assert "empty folder" in failed["remedy"] and "find config.json from" in failed["remedy"]


def test_credentials_reach_no_output_and_no_file(world, tmp_path):
    private = world.server.root / "private"
    listed = make_wheel(private, "listed", "1", {"listed.py": ""})
    direct = make_wheel(private, "direct", "1", {"direct.py": ""})
    digest = hashlib.sha256(listed.read_bytes()).hexdigest()
    write(private / "index.html", f'<a href="{listed.name}#sha256={digest}">listed</a>')
    place = world.server.url.replace("//", "//me:hunter2@") + "/private"
    lines = [
        f"-f {place}/",
        f"-f {place}/gone.html",
        "listed",
        f"{place}/{direct.name}?key=hunter2",
    ]
    world.requires(*lines)

    results = [world.env(*DAY)]
    assert results[0].code == 0, results[0].err
    assert world.installed().keys() == {"demo", "engine", "listed", "direct"}
    assert "/private" not in (world.out / "pylock.toml").read_text()
    world.requires(*lines, f"lost @ {place}/lost-1-py3-none-any.whl?key=hunter2")
    results.append(world.env(*DAY))
    assert results[1].code == 4

    assert not any("hunter2" in result.out + result.err for result in results)
    written = files_in(world.out) | files_in(world.demo.cache)
    assert [path for path, data in written.items() if b"hunter2" in data] == []


def test_a_folder_that_jaxbuild_did_not_make_is_never_replaced(world):
    world.requires("demo")
    write(world.out / "pyvenv.cfg", "home = /usr/bin")
    assert world.env(*DAY).code == 2
    write(world.out / "jaxbuild-env.json", json.dumps({"schema": 1, "entries": ["pyvenv.cfg"]}))
    write(world.out / "results.csv", "1,2")
    result = world.env(*DAY)
    assert result.code == 2 and "results.csv" in result.err
    assert (world.out / "results.csv").exists()


@pytest.mark.optin
def test_packages_step_back_to_fit_a_pin_and_a_conflict_is_printed(world):
    world.wheel("lib", "1", requires=["demo"])
    world.wheel("lib", "2", "2023-02-01", requires=["demo>=3"])
    world.requires("lib", "demo==1.0")
    assert world.made("--as-of", "2023-06-01")["changes"] == []
    assert world.installed() == {"demo": "1.0", "engine": "1.0", "lib": "1"}

    world.requires("lib==2", "demo==1.0")
    (change,) = world.made("--as-of", "2023-06-01")["changes"]
    assert (change["asked"], change["used"]) == ("demo>=3 (for lib)", "demo 1.0")


@pytest.mark.optin
def test_a_later_set_moves_only_what_it_needs(world):
    for name in ("base", "bystander"):
        world.wheel(name, "1")
        world.wheel(name, "2", "2022-06-01")
    files = {"engine/__init__.py": ""}
    make_wheel(world.server.files, "engine", "3.0", files, requires=["base>=2"])
    world.requires("base==1", "bystander", "demo==1.0")
    made = world.made(*DAY, "--jax", "3.0")
    assert world.installed() == {"demo": "3.0", "engine": "3.0", "base": "2", "bystander": "1"}
    assert changes_in(made).keys() == {"demo", "base", "as-of"}


@pytest.mark.optin
def test_a_pin_that_is_newer_than_the_commit_moves_the_date(world):
    world.wheel("lib", "2", "2021-09-01")
    world.requires("demo")
    world.commit(world.project, "2021-06-01")
    world.requires("demo", "lib==2")
    assert world.made()["as_of"] == "2021-09-01"
    assert world.env(*DAY).code == 1


@pytest.mark.optin
def test_an_sdist_that_builds_with_a_malformed_requirement_is_mended(world):
    world.wheel("helper", "1")
    world.sdist("gym", "2021-02-01", requires=["helper (>=1.) ; extra == 'all'"])
    world.requires("gym[all] >= 1.")
    assert world.made(*DAY)["changes"] == []
    assert world.installed().keys() == {"demo", "engine", "gym", "helper"}


@pytest.mark.optin
def test_a_token_in_a_path_is_not_shown(world):
    world.requires("--extra-index-url http://127.0.0.1:9/hunter2/simple", "lib", "lost")
    world.wheel("lib", "1")
    result = world.env(*DAY)
    assert result.code == 4 and "127.0.0.1:9" in result.err
    logs = b"".join(files_in(world.demo.cache / "jaxbuild-1/logs").values()).decode()
    assert "hunter2" not in result.out + result.err + logs


@pytest.mark.optin
def test_a_projects_own_index_replaces_the_users(world, monkeypatch):
    """It is a mirror that gives no dates, so the date cannot be kept to."""
    for name, version in (("demo", "1.0"), ("lib", "7")):
        wheel = make_wheel(world.server.root / "mirror" / name, name, version, {f"{name}.py": ""})
        digest = hashlib.sha256(wheel.read_bytes()).hexdigest()
        write(wheel.parent / "index.html", f'<a href="{wheel.name}#sha256={digest}">file</a>')
    world.wheel("lib", "8")
    world.requires(f"-i {world.server.url}/mirror", "lib")
    monkeypatch.setenv("PIP_INDEX_URL", world.server.index)
    made = world.made("--index-url", "")
    assert (made["as_of"], world.installed()["lib"]) == (None, "7")
    assert world.env(*DAY, "--index-url", "").code == 2


@pytest.mark.optin
def test_a_failure_that_the_projects_packages_cause_is_not_blamed_on_the_wheels(world):
    world.demo.patch()
    spec = world.demo.patches / "answer/patch.toml"
    write(spec, spec.read_text() + '\n[reproducer]\nscript = "reproduce.py"\nsignature = "."')
    spoilt = "sys.argv[1] == 'fault' and importlib.util.find_spec('spoiler') is not None"
    write(spec.with_name("reproduce.py"), f"import importlib.util, sys\nsys.exit({spoilt})")
    world.wheel("spoiler", "1")
    world.requires("spoiler")
    result = world.env(*DAY, "--json")
    (failed,) = (check for check in result.json["checks"] if check["status"] == "failed")
    assert (result.code, failed["name"], failed["blame"]) == (1, "patch:answer", "test")
    assert result.json["folder"] == str(world.out)


@pytest.mark.optin
def test_a_private_index_without_dates_is_used(world):
    wheel = make_wheel(world.project / "simple/inhouse", "inhouse", "1", {"inhouse.py": ""})
    write(wheel.parent / "index.html", f'<a href="{wheel.name}">{wheel.name}</a>')
    world.requires("--extra-index-url simple", "inhouse")
    assert list(changes_in(world.made(*DAY))) == ["inhouse"]
    assert "inhouse" in world.installed()


@pytest.mark.optin
def test_the_projects_hashes_are_kept_to(world):
    digest = hashlib.sha256(world.wheel("lib", "1").read_bytes()).hexdigest()
    world.requires(f"lib==1 \\\n  --hash=sha256:{'0' * 64}")
    assert world.env(*DAY).code == 4 and not world.out.exists()
    world.requires(f"lib==1 \\\n  --hash=sha256:{digest}")
    assert world.env(*DAY).code == 0


@pytest.mark.optin
def test_a_project_whose_build_makes_files_is_copied_with_its_extras(world):
    world.wheel("lib", "1")
    generated = 'generated = { "mine/version.py" = "number = 7" }'
    world.source(world.project, "mine", requires=['lib; extra == "train"'], more=generated)
    made = world.made(*DAY, project=f"{world.project}[train]")
    assert changes_in(made) == {"mine": "a copy"}
    assert world.run("import lib, mine.version; print(mine.version.number)") == "7"


@pytest.mark.optin
def test_a_lock_of_poetrys_is_followed(world):
    world.wheel("lib", "1.0")
    world.wheel("lib", "1.5")
    write(world.project / "pyproject.toml", '[tool.poetry.dependencies]\nlib = "^1"\ndemo = "*"')
    locked = [("lib", "1.0"), ("demo", "1.0"), ("gone", "3")]
    text = "".join(f'[[package]]\nname = "{n}"\nversion = "{v}"\n' for n, v in locked)
    write(world.project / "poetry.lock", text)
    world.made("--as-of", "2023-06-01")
    assert world.installed() == {"demo": "1.0", "engine": "1.0", "lib": "1.0"}
