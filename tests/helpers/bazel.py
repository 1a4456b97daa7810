"""Real Bazel and bazelisk from the registries, set up to build with no download of their own."""

import os
import shutil
import tarfile
import time
from pathlib import Path

from jaxbuild.support.files import replacing
from jaxbuild.support.wording import quote
from jaxbuild.tools.processes import run
from tests.helpers.commands import current_cache
from tests.helpers.environments import installer_for

VERSION = "6.5.0"
BAZELISK = "1.28.1"
_YEAR = 365 * 24 * 3600
_RULES = {
    "cc": "library binary test import toolchain toolchain_suite",
    "java": "library binary import runtime toolchain",
}


def install_bazel(fetcher, version=VERSION):
    """A script that starts conda-forge's Bazel, wherever the script is copied to.

    That package's helpers find their libraries only from four folders below its prefix, and Bazel
    takes them for damaged unless they are dated ten years ahead.
    """
    prefix = installer_for(fetcher).conda([f"bazel {version}.*"])
    base = prefix / "share/bazel/fresh/base"
    with current_cache().lock(str(base)):
        script = base.with_name("bazel")
        if not script.exists():
            (server,) = prefix.glob("share/bazel/install/*/A-server.jar")
            shutil.copytree(server.parent, base, dirs_exist_ok=True)
            for file in base.rglob("*"):
                os.utime(file, (time.time() + 15 * _YEAR,) * 2)
            real = quote([prefix / "bin/bazel-real"])
            # A server that lives for seconds gains nothing from the JVM's second compiler.
            jvm = ["--host_jvm_args=-XX:TieredStopAtLevel=1", "--host_jvm_args=-Xverify:none"]
            startup = quote([f"--install_base={base}", "--nohome_rc", "--nosystem_rc", *jvm])
            with replacing(script) as temporary:
                temporary.write_text(
                    f'#!/bin/sh\n[ "$*" = --version ] && exec {real} --version\n'
                    f"export JAVA_HOME={quote([prefix / 'lib/jvm'])}\n"
                    f'exec {real} {startup} "$@"\n'
                )
                temporary.chmod(0o755)
    return script


def fetch_bazelisk(fetcher):
    """The bytes of bazelisk for Linux. Its makers publish the same file on npm as on GitHub."""
    folder = current_cache().folder("tools")
    package = folder / f"bazel-bazelisk-{BAZELISK}.tgz"
    with current_cache().lock(str(package)):
        if not package.exists():
            command = [shutil.which("npm"), "pack", "--silent", f"@bazel/bazelisk@{BAZELISK}"]
            finished = run(command, cwd=folder, env=os.environ, timeout=300)
            assert finished.ok, finished.tail
    with tarfile.open(package) as archive:
        return archive.extractfile("package/bazelisk-linux_amd64").read()


def offline_options(folder: Path):
    """Options that turn Bazel's downloads off, with stubs for the rules that it would fetch."""
    options = ["--experimental_repository_disable_download"]
    for language, kinds in _RULES.items():
        repository = folder / f"rules_{language}"
        (repository / language).mkdir(parents=True, exist_ok=True)
        (repository / "WORKSPACE").touch()
        (repository / language / "BUILD").touch()
        rules = (f"{language}_{kind}" for kind in kinds.split())
        text = "".join(f"def {rule}(**given): native.{rule}(**given)\n" for rule in rules)
        (repository / language / "defs.bzl").write_text(text)
        options.append(f"--override_repository=rules_{language}={repository}")
    return options
