import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest


def outcomes(result, *names):
    return [(result.checks[name]["status"], result.checks[name]["evidence"]) for name in names]


def test_a_users_probe_runs_against_the_installed_wheels(lab):
    lab.recipe(
        "import gadget\nfor name in ORDER['reports']: report(name, detail=str(gadget.answer))"
    )
    wheel = lab.wheel()
    result = lab.smoke(wheel)
    assert (result.code, result.json["evidence"]) == (0, "hardware")
    assert result.checks["solve"]["detail"] == "41"
    for check in result.checks.values():
        assert check["host"]
        assert list(check["wheels"]) == [wheel.name]


@pytest.mark.parametrize(
    ("script", "status", "detail"),
    [
        ("print('all well')", "passed", "all well"),
        ("assert 1 == 2, 'wrong sum'", "failed", "AssertionError: wrong sum"),
        ("print('no such device'); sys.exit(77)", "not-run", "no such device"),
    ],
)
def test_a_plain_scripts_exit_code_is_one_check(lab, script, status, detail):
    lab.recipe(script, more="")
    result = lab.smoke()
    assert (result.code, result.checks["own"]["status"]) == (int(status == "failed"), status)
    assert detail in result.checks["own"]["detail"]


def test_a_crash_fails_the_check_in_hand_and_keeps_the_earlier_ones(lab):
    lab.recipe("report('solve')\nimport ctypes; ctypes.string_at(0)")
    result = lab.smoke()
    assert (result.code, result.json["evidence"]) == (1, "inspected")
    assert outcomes(result, "solve", "random", "tridiagonal") == [
        ("passed", "hardware"),
        ("failed", "hardware"),
        ("not-run", None),
    ]
    assert "It crashed" in result.checks["random"]["detail"]


def test_a_crash_after_the_last_check_still_fails(lab):
    lab.recipe("for name in ORDER['reports']: report(name)\nos.abort()")
    result = lab.smoke()
    assert (result.code, result.checks["own"]["status"]) == (1, "failed")


def test_a_hang_is_a_failed_check(lab):
    lab.recipe("import time; time.sleep(600)", checks="timeout = 0.5")
    result = lab.smoke()
    assert result.code == 1
    assert "hung" in result.checks["solve"]["detail"]


def test_a_check_that_is_garbled_or_never_reported_fails(lab):
    lab.recipe("report('solve', 'fine')")
    result = lab.smoke()
    assert (result.code, result.checks["solve"]["status"]) == (1, "failed")


@pytest.mark.parametrize(
    "script",
    [
        "report('own', 'failed'); sys.exit(77)",
        "report('sums', 'failed', evidence='gpu')",
        "report('sums', 'failed', detail='see \"https://h.invalid/x?k=v\"')",
    ],
)
def test_a_reported_failure_is_never_lost(lab, script):
    lab.recipe(script, more="")
    result = lab.smoke()
    assert (result.code, "k=v" in result.out) == (1, False)


def test_a_later_pass_does_not_hide_a_failure(lab):
    lab.recipe("report('solve', 'failed')\nfor name in ORDER['reports']: report(name)")
    assert lab.smoke().checks["solve"]["status"] == "failed"


def test_a_probe_can_lower_its_evidence_and_never_raise_it(lab):
    probe = "report('solve', evidence='hardware'); report('random', evidence='lowered')"
    lab.recipe(probe, more='reports = ["solve", "random"]\nevidence = "compiled"')
    assert outcomes(lab.smoke(), "solve", "random") == [
        ("passed", "compiled"),
        ("passed", "lowered"),
    ]


def test_a_known_failure_gets_the_recipes_remedy(lab):
    remedies = 'remedies = { "DLL load" = "Install the runtime." }'
    lab.recipe("raise ImportError('DLL load failed while importing _jax')", checks=remedies)
    assert lab.smoke().checks["solve"]["remedy"] == "Install the runtime."


def test_a_failure_that_the_catalogue_knows_gets_its_cause_and_remedy(lab):
    lab.recipe("raise ImportError('DLL load failed while importing _jax')")
    assert "Visual C++ Redistributable" in lab.smoke().checks["solve"]["remedy"]


def test_the_users_variables_do_not_reach_the_probe(lab, monkeypatch, tmp_path):
    (tmp_path / "gadget.py").write_text("answer = 'shadowed'")
    skewing = {"JAX_ENABLE_X64": "1", "XLA_FLAGS": "--bad", "PYTHONPATH": str(tmp_path)}
    for name, text in {**skewing, "PYTHONOPTIMIZE": "1", "CUDA_VISIBLE_DEVICES": "3"}.items():
        monkeypatch.setenv(name, text)
    seen = "[gadget.answer, __debug__, dict(os.environ)]"
    lab.recipe(f"import gadget; report('own', detail=json.dumps({seen}))", more="")
    answer, asserts, variables = json.loads(lab.smoke().checks["own"]["detail"])
    assert (answer, asserts, variables["CUDA_VISIBLE_DEVICES"]) == (41, True, "3")
    assert not skewing.keys() & variables.keys()


@pytest.mark.parametrize(
    ("version", "expected"), [("1.0", ["old", ["a/b"], "1"]), ("2.0.dev1", ["new", [], None])]
)
def test_rules_add_to_a_probe_by_release(lab, version, expected):
    lab.recipe(
        "report('own', detail=json.dumps([ORDER['era'], ORDER['leave_out'], os.getenv('OLD')]))",
        more='options = { era = "new" }\n[checks.rules.old]\nreleases = "<2"\n'
        'options = { era = "old" }\nleave_out = ["a/b"]\nenv = { OLD = "1" }\n'
        '[checks.rules.elsewhere]\nplatforms = ["*-tpu"]\noptions = { era = "tpu" }',
    )
    assert json.loads(lab.smoke(lab.wheel(version=version)).checks["own"]["detail"]) == expected


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ('[checks.probes.other]\nscript = "missing.py"', "'missing.py' is not a file beside"),
        ('[checks.rules.r]\nprobes = ["owm"]', "Did you mean 'own'?"),
        ('when = "device"', "needs a [checks.device]"),
    ],
)
def test_a_mistake_in_the_checks_table_is_bad_input(lab, more, message):
    lab.recipe(more=more)
    result = lab.smoke()
    assert result.code == 2
    assert message in result.err


@pytest.mark.skipif(sys.platform == "win32", reason="sends a signal")
def test_an_interrupt_stops_the_probe(lab):
    started = lab.folder / "started"
    lab.recipe(f"import time; open({str(started)!r}, 'w').write(str(os.getpid())); time.sleep(600)")
    command = [sys.executable, "-m", "jaxbuild", "smoke", lab.wheel(), "--recipes", lab.recipes]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, env=os.environ) as process:
        while process.poll() is None and not (started.exists() and started.read_text()):
            time.sleep(0.05)
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 130
    assert not psutil.pid_exists(int(started.read_text()))
