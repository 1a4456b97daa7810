"""Run the linters and the type checker, build the manual, and run the quick tests.

With --all, run the slow tiers too, and print the branch coverage of the quick tests. With
--all --cov, measure every test, which takes longer. Any other argument goes to pytest.
"""

import os
import subprocess
import sys

from environment import PROGRAMS, ROOT, prepare

PATCH_SCRIPTS = sorted([*ROOT.glob("patches/**/reproduce.py"), *ROOT.glob("patches/**/rewrite.py")])
FOR_PYTEST = [argument for argument in sys.argv[1:] if argument != "--all"]
if not {"--all", "--optin", "--libtpu"} & set(sys.argv):
    FOR_PYTEST.append("--quick")
if "--all" in sys.argv and "--cov" not in sys.argv:
    # Measuring doubles the time that a test spends in its own process, and CI cannot spare that.
    FOR_PYTEST += ["--cov", "--cov-only-quick"]
# One more than the cores, because tests also wait for downloads and for other programs.
WORKERS = min((os.cpu_count() or 1) + 1, 4)
STEPS = (
    ("ruff", "check"),
    ("ruff", "format", "--check"),
    ("mypy",),
    *(("mypy", str(script.relative_to(ROOT))) for script in PATCH_SCRIPTS),
    ("lint-imports",),
    ("python", "scripts/build_site.py"),
    ("pytest", f"--numprocesses={WORKERS}", "--dist=loadfile", *FOR_PYTEST),
)

prepare("dev")
environment = {**os.environ, "PATH": f"{PROGRAMS}{os.pathsep}{os.environ.get('PATH', '')}"}
# Without bytecode, each of the many processes that the tests start would compile jax again.
environment.pop("PYTHONDONTWRITEBYTECODE", None)
for program, *arguments in STEPS:
    print(f"$ {program} {' '.join(arguments)}", flush=True)
    if code := subprocess.call([PROGRAMS / program, *arguments], cwd=ROOT, env=environment):
        sys.exit(code)
