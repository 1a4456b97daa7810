"""A build of the miniature with nothing to do, beside the bare command that jaxbuild runs."""

import json
import os
import subprocess

from benchmarks.timing import JAXBUILD, cost, row
from jaxbuild.support.progress import Progress
from jaxbuild.tools.cache import Cache
from jaxbuild.tools.download.fetcher import Fetcher
from jaxbuild.tools.download.settings import read_settings
from tests.helpers.bazel import install_bazel
from tests.helpers.miniature import Miniature


def measure(scratch):
    with Fetcher(read_settings(os.environ), Cache.locate(os.environ), Progress()) as fetcher:
        bazel = install_bazel(fetcher)
    # This era's script stops Bazel's server itself, so both commands start one each time.
    mini = Miniature(scratch / "miniature", scratch / "served", "C")
    ours = [JAXBUILD, *mini.recipe(), "--source", mini.tree, "--bazel", bazel, "--no-smoke"]
    ours += ["--output-root", scratch / "root", "--out", scratch / "set", "--json"]
    env = {"JAXBUILD_MIRRORS": "https://=http://127.0.0.1:9/"}
    first = subprocess.run(ours, env=os.environ | env, capture_output=True, check=True)
    python, script, *arguments = json.loads(first.stdout)["wheels"][0]["command"]
    (tree,) = scratch.glob("root/*/src")
    path = {"PATH": f"{tree.with_name('bin')}{os.pathsep}{os.environ['PATH']}"}
    whole = cost(ours, env=env)
    bare = cost([python, tree / script, *arguments], env=path)
    work = "A source build of the miniature, with nothing to do"
    return [row(work, whole.seconds, bare.seconds, "its build.py alone")]
