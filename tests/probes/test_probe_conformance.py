"""The process that hands out the cases, with a stand-in for the workers that import jax."""

import hashlib
import json
import os
import re
import subprocess
import sys
import zipfile

import numpy as np
import psutil
import pytest

from jaxbuild.formats.catalog.checks import PROBES
from jaxbuild.target.driver import MARK

STAND_IN_WORKER = """
import json, os, sys, time
def answer(message):
    print("noise from a library\\njaxbuild-answer", json.dumps(message), flush=True)
if os.environ.get("NO_START"):
    sys.exit("ImportError: no jaxlib")
answer({"target": "on a stand-in"})
for line in sys.stdin:
    name = json.loads(line)["case"]
    with open(os.environ["LOG"], "a") as log:
        print(name, os.getpid(), file=log)
    if name.startswith("crash"):
        print("Fatal Python error: Aborted\\nExtension modules: many", flush=True)
        os._exit(134)
    time.sleep(60 if name == os.environ.get("HANG") else 0.01)
    answer({"evidence": {"value": "hardware"}})
"""


class Suite:
    def __init__(self, folder):
        self.folder, self.journal, self.log = folder, folder / "journal.jsonl", folder / "log"
        (folder / "worker.py").write_text(STAND_IN_WORKER)

    def start(self, names, env=None, device=True, **suite):
        """With a device, there is one worker."""
        cases = [
            {"name": n, "quick": n.endswith("0"), "devices": [] if "tpu" in n else ["gpu"]}
            for n in names
        ]
        (self.folder / "cases.json").write_text(json.dumps(cases))
        self.log.write_text("")
        usual = {"level": "full", "operations": [], "record": False, "device_kind": "gpu"}
        variables = {
            "JAXBUILD_PROBE": json.dumps({"device": device}),
            "JAXBUILD_SUITE": json.dumps({**usual, "timeout": 60, **suite}),
            "JAXBUILD_EXPECTED": str(self.folder),
            "JAXBUILD_STATE": str(self.folder),
            "JAXBUILD_PROBE_PYTHON": json.dumps([sys.executable, str(self.folder / "worker.py")]),
            "LOG": str(self.log),
        }
        return subprocess.Popen(
            [sys.executable, "-B", PROBES / "probe_conformance.py"],
            cwd=self.folder,
            env=os.environ | variables | (env or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, names, env=None, **order):
        with self.start(names, env, **order) as process:
            output = process.stdout.read()
        assert process.returncode == 0, output
        self.first, *lines = [json.loads(text) for text in re.findall(f"{MARK}(.*)", output)]
        self.progress = re.findall("jaxbuild-progress (.*)", output)
        assert self.first["total"] == len(lines)
        return {line["name"]: line for line in lines}

    def asked(self):
        return dict(line.split() for line in self.log.read_text().splitlines())


@pytest.fixture
def suite(tmp_path):
    return Suite(tmp_path)


def test_a_crash_takes_only_its_own_case(suite):
    outcomes = suite.run(["add/1", "crash/1", "mul/1"])
    [problem] = outcomes["crash/1"]["problems"]
    assert problem["kind"] == "crash"
    assert problem["detail"].endswith("134: Fatal Python error: Aborted")
    assert outcomes["add/1"]["evidence"] == outcomes["mul/1"]["evidence"] == {"value": "hardware"}


def test_a_case_that_hangs_is_stopped(suite):
    outcomes = suite.run(["add/1", "mul/1"], {"HANG": "add/1"}, timeout=2)
    detail = outcomes["add/1"]["problems"][0]["detail"]
    assert "hung" in detail and detail.endswith(" 2 s")
    assert "problems" not in outcomes["mul/1"]


def test_an_interrupted_run_goes_on(suite):
    names = [f"add/{n}" for n in range(6)]
    with suite.start(names) as process:
        next(line for line in process.stdout if "add/2" in line)
        process.kill()
    # Keep three cases, and half a line, as a power cut would.
    kept = suite.journal.read_text().strip().splitlines()[:3]
    suite.journal.write_text("\n".join([*kept, '{"name": "add/3", "evid']))

    assert list(suite.run(names)) == names
    assert (suite.first["resumed"], list(suite.asked())) == (3, names[3:])
    assert suite.progress == ["4 6", "5 6", "6 6"]


def test_a_failure_before_an_interruption_is_tried_again(suite):
    suite.run(["add/1", "crash/1"])
    suite.run(["add/1", "crash/1"])
    assert list(suite.asked()) == ["crash/1"]


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS has no CPU affinity")
def test_workers_share_the_cases_and_none_is_run_twice(suite):
    names = [f"add/{n}" for n in range(300)]
    assert sorted(suite.run(names, device=False)) == sorted(names)
    assert len(suite.log.read_text().splitlines()) == 300
    assert len(set(suite.asked().values())) >= min(len(psutil.Process().cpu_affinity()), 2)


def test_the_level_and_the_operations_choose_the_cases(suite):
    names = ["add/0", "add/1", "mul/0", "mul/tpu0"]
    assert list(suite.run(names, operations=["a*"])) == ["add/0", "add/1"]
    suite.journal.unlink()
    outcomes = suite.run(names, level="quick")
    assert list(suite.asked()) == ["add/0", "mul/0"]
    assert "upstream does not support" in outcomes["mul/tpu0"]["skipped"]


def test_damaged_expected_values_are_computed_again(suite):
    files = {}
    for name in ("add/whole", "add/damaged"):
        files[name] = suite.folder / f"{hashlib.sha256(name.encode()).hexdigest()[:20]}.npz"
        with zipfile.ZipFile(files[name], "w") as saved:
            saved.writestr("value0.npy", "12345")
            saved.writestr("final.npy", "")
    files["add/damaged"].write_bytes(files["add/damaged"].read_bytes().replace(b"12345", b"12045"))
    suite.run([*files, "add/missing"], record=True)
    assert list(suite.asked()) == ["add/damaged", "add/missing"]


@pytest.mark.slow
def test_no_value_that_an_earlier_release_saved_is_computed_again(suite):
    path = suite.folder / f"{hashlib.sha256(b'add/1').hexdigest()[:20]}.npz"
    np.savez_compressed(path, dtypes="{}")
    suite.run(["add/1"], record=True)
    assert list(suite.asked()) == ["add/1"]


def test_a_worker_that_does_not_start_ends_the_run_with_its_reason(suite):
    with suite.start(["add/1"], {"NO_START": "1"}) as process:
        assert "ImportError: no jaxlib" in process.stdout.read()
    assert process.returncode == 1
