"""A warm native smoke run, beside the same kernels in an environment that is ready."""

import json

from packaging.version import Version

from benchmarks.timing import JAXBUILD, cost, row
from jaxbuild.formats.catalog.loading import load_catalog
from jaxbuild.tools.venvs import venv_python

RELEASE = "0.7.2"


def measure(scratch):
    env = {"JAXBUILD_CACHE": str(scratch / "cache")}
    build = [JAXBUILD, "wheel", "--jax", RELEASE, "--out", scratch / "set"]
    cost(build, env=env, runs=1)
    ours = cost([JAXBUILD, "smoke", scratch / "set"], env=env, runs=5)

    catalog = load_catalog()
    platform = catalog.platform(json.loads((scratch / "set/report.json").read_text())["platform"])
    checks = catalog.recipe_for(platform, Version(RELEASE)).checks
    probe = checks.probes_for(platform, Version(RELEASE), device=False)["cpu"]
    order = {**probe.options, "reports": probe.reports, "leave_out": probe.leave_out}
    ready = next((scratch / "cache").glob("*/environments/*/pyvenv.cfg")).parent
    kernels = [venv_python(ready), probe.path]
    floor = cost(kernels, env={"JAXBUILD_PROBE": json.dumps(order)}, runs=5)
    work = f"`smoke` of the {platform} {RELEASE} set, with a filled cache"
    return [row(work, ours.seconds, floor.seconds, "Its kernels alone, in a ready environment")]
