"""Adding one file to a real wheel, beside `wheel unpack` and `wheel pack`."""

import shutil
import subprocess
import sys

from benchmarks.timing import JAXBUILD, NO_SHA, cost, row

WHEELS = (("jaxlib", "win_amd64"), ("jax-cuda12-pjrt", "manylinux_2_27_x86_64"))
DIFF = "--- /dev/null\n+++ b/added.py\n@@ -0,0 +1 @@\n+patched = True\n"
WHEEL = (sys.executable, "-m", "wheel")


def measure(scratch):
    diff = scratch / "add.diff"
    diff.write_text(DIFF)
    out, unpacked = scratch / "out", scratch / "unpacked"

    def ours(wheel, env=None):
        repack = [JAXBUILD, "repack", wheel, "--patch", diff, "--out", out]
        return cost(repack, clear=[out], env=env)

    rows = []
    for project, platform in WHEELS:
        wheel = _download(project, platform, scratch / project)
        tree = unpacked / f"{project.replace('-', '_')}-0.7.2"
        steps = [*WHEEL, "unpack", wheel, "-d", unpacked], [*WHEEL, "pack", tree, "-d", unpacked]
        mine, peer = ours(wheel), cost(*steps, clear=[unpacked])
        work = f"Repack {project} 0.7.2, {wheel.stat().st_size / 1e6:.0f} MB"
        rows.append(row(work, mine.seconds, peer.seconds, "`wheel unpack` + `wheel pack`"))
        rows.append(row("Its peak memory", mine.megabytes, peer.megabytes, "The same", "MB"))
    mine, peer = ours(wheel, NO_SHA), cost(*steps, clear=[unpacked], env=NO_SHA)
    rows.append(row("The same, without SHA instructions", mine.seconds, peer.seconds, "The same"))
    big = _ten_times(tree, scratch / "big")
    mine = ours(big)
    work = f"Repack that wheel with its library ten times, {big.stat().st_size / 1e9:.1f} GB"
    return [*rows, row(work, mine.seconds), row("Its peak memory", mine.megabytes, unit="MB")]


def _download(project, platform, folder):
    target = ("--platform", platform, "--python-version", "3.11", "--only-binary", ":all:")
    pip = (sys.executable, "-m", "pip", "download", "--no-deps", *target)
    subprocess.run([*pip, "--dest", folder, f"{project}==0.7.2"], check=True, capture_output=True)
    return next(folder.iterdir())


def _ten_times(tree, folder):
    library = next(tree.rglob("*.so"))
    for copy in range(9):
        library.with_name(f"copy{copy}.so").hardlink_to(library)
    folder.mkdir()
    subprocess.run([*WHEEL, "pack", tree, "-d", folder], check=True, capture_output=True)
    shutil.rmtree(tree)
    return next(folder.iterdir())
