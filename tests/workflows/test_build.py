import hashlib
import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.helpers.demo import DIFF, versions, write
from tests.helpers.wheels import make_wheel, members_of, write_zip

OUT = Path("out")


def contents(folder=OUT):
    """Each file, less the times at which the checks ran."""
    time = re.compile(rb'(?<="time": ")[^"]+')
    files = filter(Path.is_file, folder.rglob("*"))
    return {path.relative_to(folder).as_posix(): time.sub(b"", path.read_bytes()) for path in files}


@pytest.fixture
def demo(demo):
    demo.release("1.0")
    demo.patch()
    return demo


def test_a_set_holds_its_wheels_pip_files_and_the_report_that_is_printed(demo):
    report = demo.build("--json").json
    files = contents()
    assert json.loads((OUT / "report.json").read_bytes()) == report
    del files["report.json"], files["pylock.toml"], files["uv-project.toml"]
    label = report["wheels"][0]["version"]
    assert f"demo[fast]=={label}\nengine==1.0\n".encode() in files.pop("requirements.txt")
    assert f"demo=={label}\nengine==1.0\n".encode() in files.pop("constraints.txt")
    hashes = {
        name: hashlib.sha256(data).hexdigest() for name, data in files.items() if "/" not in name
    }
    assert hashes == {wheel["file"]: wheel["sha256"] for wheel in report["wheels"]}
    assert [(w["route"], w["patches"]) for w in report["wheels"]] == [
        ("repack", ["answer"]),
        ("pin", []),
    ]
    assert b"return 42" in members_of(OUT / report["wheels"][0]["file"])["demo/__init__.py"]
    assert (report["status"], report["evidence"]) == ("passed", "inspected")
    assert all(check["host"] and check["wheels"] for check in report["checks"])


def test_a_dry_run_says_what_the_build_does_and_writes_nothing(demo):
    plan = demo.plan().json
    assert not Path("dist").exists()
    assert (plan["checks"], plan["wheels"][0]["sha256"]) == ([], None)
    assert plan["wheels"] == [w | {"sha256": None} for w in demo.build("--json").json["wheels"]]


def test_a_patch_applies_when_the_cache_lies_in_someone_elses_repository(demo, monkeypatch):
    subprocess.run(["git", "init", "-q", "."], check=True)
    monkeypatch.setenv("JAXBUILD_CACHE", "cache")
    demo.patch(diff="diff --git a/demo/__init__.py b/demo/__init__.py\n" + DIFF)
    demo.build()
    assert b"return 42" in members_of(next(OUT.glob("demo*")))["demo/__init__.py"]


def test_a_second_run_works_offline(demo):
    demo.build()
    first = contents()
    demo.server.requests.clear()
    assert demo.build("--offline", "--out", "again").code == 0
    assert contents(Path("again")) == first
    assert demo.server.requests == []


def test_a_new_set_replaces_the_old_one_and_leaves_other_files(demo):
    demo.build()
    write(OUT / "mine.whl", "mine")
    demo.release("1.1")
    report = demo.build("--json").json
    assert {p.name for p in OUT.glob("*.whl")} == {
        "mine.whl",
        *(w["file"] for w in report["wheels"]),
    }


def test_a_set_below_the_required_evidence_leaves_the_good_one_in_place(demo):
    demo.build()
    good = contents()
    demo.release("1.1")
    result = demo.build("--require", "hardware")
    assert result.code == 1
    assert "pip install" not in result.out
    after = contents()
    assert json.loads(after.pop("failed-report.json"))["status"] == "failed"
    assert after == good
    assert demo.build().code == 0
    assert "failed-report.json" not in contents()


@pytest.mark.parametrize(("project", "code"), [("demo", 2), ("engine", 1)])
def test_a_wheel_that_differs_from_its_record_is_never_released(demo, project, code):
    wheel = next(demo.server.files.glob(f"{project}-*"))
    member = f"{project}-1.0.dist-info/WHEEL"
    write_zip(wheel, members_of(wheel) | {member: members_of(wheel)[member] + b"\n"})
    result = demo.build()
    assert result.code == code
    assert member in result.out + result.err
    assert not list(Path().rglob("out/*.whl"))


def test_a_users_own_requirements_file_is_never_replaced(demo):
    write(OUT / "requirements.txt", "flax\n")
    assert demo.build().code == 2
    assert contents() == {"requirements.txt": b"flax\n"}


def test_a_patch_that_changes_nothing_is_an_error_that_can_be_skipped(demo):
    files = {"demo/__init__.py": "def answer():\n    return 42\n"}
    make_wheel(demo.server.files, "demo", "1.1", files, requires=["engine==1.0"], extras=["fast"])
    result = demo.build()
    assert result.code == 2
    assert "obsolete" in result.err
    assert versions(demo.build("--skip-patch", "answer", "--json"))["demo"] == "1.1"


def test_a_pin_on_a_label_still_holds_after_relabelling(demo):
    demo.publish("1.1", pin="==1.1+vendor")
    demo.engine("1.1+vendor")
    diff = (
        "--- a/engine/__init__.py\n+++ b/engine/__init__.py\n@@ -1 +1 @@\n-speed = 1\n+speed = 2\n"
    )
    demo.patch(diff=diff, target="engine")
    assert versions(demo.build("--json"))["engine"].startswith("1.1+vendor.jb.")
    members = members_of(next(OUT.glob("demo*")))
    metadata = next(data for name, data in members.items() if name.endswith("METADATA"))
    assert b"engine==1.1" in metadata
    assert b"+vendor" not in metadata


def test_an_indexs_password_is_kept_nowhere(demo):
    index = demo.server.index.replace("//", "//me:hunter2@", 1)
    results = [demo.build("--index-url", index, "--json")]
    assert all("Authorization" in headers for _, headers in demo.server.requests)
    demo.server.faults = [lambda handler: handler.answer(401)] * 9
    results.append(demo.build("--index-url", index, "--json"))
    assert [result.code for result in results] == [0, 4]
    assert "hunter2" not in "".join(result.out + result.err for result in results)
    files = [path for root in (OUT, demo.cache) for path in root.rglob("*") if path.is_file()]
    assert not [path for path in files if b"hunter2" in path.read_bytes()]


@pytest.mark.parametrize("is_upstreams", [True, False])
def test_a_users_own_wheel_is_neither_replaced_nor_later_deleted(demo, is_upstreams):
    files = {"engine/__init__.py": "mine = True\n"}
    demo.engine("1.0", folder=OUT) if is_upstreams else make_wheel(OUT, "engine", "1.0", files)
    mine = contents()
    assert demo.build().code == 2
    demo.release("1.1")
    assert demo.build().code == 0
    assert mine.items() <= contents().items()


def test_a_patch_for_a_wheel_that_no_recipe_has_is_refused(demo):
    demo.patch(target="dmeo")
    result = demo.plan()
    assert result.code == 2
    assert "no recipe has a wheel 'dmeo'" in result.json["error"]["message"]


def test_a_patch_may_be_for_a_wheel_of_another_platform(demo):
    demo.patch(target="jax-cuda12-plugin")
    assert demo.plan().code == 0


def test_a_damaged_wheel_of_the_same_size_and_date_in_the_folder_is_replaced(demo):
    demo.build()
    (wheel,) = OUT.glob("engine-*.whl")
    sound, status = wheel.read_bytes(), wheel.stat()
    demo.build()
    wheel.write_bytes(sound[:-1] + b"x")
    os.utime(wheel, ns=(status.st_atime_ns, status.st_mtime_ns))
    demo.build()
    assert wheel.read_bytes() == sound
