"""The miniature JAX tree of miniature_tree/, in any era's form, and a recipe that builds it."""

import base64
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import tomlkit
from packaging.version import Version

from jaxbuild.support.files import sha256_of
from tests.helpers.bazel import VERSION as BAZEL
from tests.helpers.bazel import offline_options
from tests.making.source.windows import mingw

TREE = Path(__file__).with_name("miniature_tree")
RELEASES = {"A": "0.3.10", "B": "0.4.23", "C": "0.4.35", "D": "0.6.2", "E": "0.7.2", "F": "0.12.0"}
HELPER = "tensorflow/core/tpu/tpu_initializer_helper.cc"
_COMMIT = "c0ffee" * 6 + "c0ff"
_SETTINGS = 'load("//build:settings.bzl", "settings")\nsettings(name = "settings")\n'
_HTTP_ARCHIVE = 'load("@bazel_tools//tools/build_defs/repo:http.bzl", "http_archive")\n'
_TAGS = {
    "linux-x86_64": "manylinux2014_x86_64",
    "linux-aarch64": "manylinux2014_aarch64",
    "mac-x86_64": "macosx_10_14_x86_64",
    "mac-aarch64": "macosx_11_0_arm64",
    "win-x86_64": "win_amd64",
}
# From each release on: upstream's .bazelversion, and the Bazel whose hashes its script lists.
_BAZELS = {
    "0.12": ("9.2.0", "8.7.0"),
    "0.11.2": ("8.7.0", "8.7.0"),
    "0.8.1": ("7.7.0", "7.4.1"),
    "0.5.3": ("7.4.1", "7.4.1"),
    "0.4.28": ("6.5.0", "6.5.0"),
    "0.4.11": ("6.1.2", "6.1.2"),
    "0": ("5.1.1", "5.1.1"),
}
_BAZEL_SYSTEMS = (
    *("linux-x86_64", "linux-arm64", "darwin-x86_64", "darwin-arm64", "windows-x86_64.exe"),
)
_SHIPPED_PROMISES = ("jaxlib", "xla-extension", "jax-common", "cuda-plugin", "cuda-pjrt")


def flag_diff(function):
    """A diff that makes one of the dependency's functions return 1."""
    line = f"int {function}() {{{{ return {{}}; }}}}"
    return (
        f"--- a/{HELPER}\n+++ b/{HELPER}\n@@ -10,1 +10,1 @@\n-{line.format(0)}\n+{line.format(1)}\n"
    )


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    env = {**os.environ, "GIT_CONFIG_GLOBAL": os.devnull}
    command = ["git", *identity, *arguments]
    return subprocess.check_output(command, cwd=folder, env=env, text=True).strip()


class Miniature:
    """`served` is the folder that tests serve in place of https://github.com/."""

    def __init__(self, folder, served, era, version=None):
        self.folder, self.served, self.era = folder, served, era
        self.version = version or RELEASES[era]
        self.dependency = "org_tensorflow" if Version(self.version) < Version("0.4") else "xla"
        self.tree = folder / "jax"
        self.recipes = folder / "recipes"
        self.patches = folder / "patches"
        shutil.copytree(TREE / "jax", self.tree, ignore=shutil.ignore_patterns("__pycache__"))
        self.recipes.mkdir()
        self.patches.mkdir()
        self.write("build/era", era)
        self.write(".bazelversion", f"{BAZEL}\n")
        self.write("jax/version.py", f'_version = "{self.version}"\n')
        self.release = {
            "VERSION": self.version,
            "DEPENDENCY": f"@{self.dependency}",
            "DATED": era != "A",
            "TOOLS_PYTHON": os.path.realpath(sys.executable),
            "HOST": "linux-x86_64",
            "TAG": _TAGS["linux-x86_64"],
            "TOOLS": "",
        }
        self.write("build/release.bzl", _assignments(self.release))
        archive = self.serve(TREE / "xla", f"xla-{_COMMIT}", f"mini/xla/archive/{_COMMIT}.tar.gz")
        self._pin(f"https://github.com/mini/xla/archive/{_COMMIT}.tar.gz", sha256_of(archive))
        # With its downloads off, Bazel finds the unchanged dependency only in --distdir.
        options = [*offline_options(folder / "stubs"), f"--distdir={archive.parent}"]
        with (self.tree / ".bazelrc").open("a") as stream:
            stream.writelines(f'build "{option}"\n' for option in options)

    def write(self, path, text):
        (self.tree / path).parent.mkdir(parents=True, exist_ok=True)
        (self.tree / path).write_text(text)

    def serve(self, tree, top, path, level=9):
        (self.served / path).parent.mkdir(parents=True, exist_ok=True)
        with tarfile.open(self.served / path, "w:gz", compresslevel=level) as archive:
            archive.add(tree, top)
        return self.served / path

    def as_archive(self):
        archive = self.serve(self.tree, "jax-source", "mini/jax/archive/source.tar.gz")
        url = "https://github.com/mini/jax/archive/source.tar.gz"
        return {"url": url, "sha256": sha256_of(archive)}

    def as_commit(self):
        for command in ("init --quiet", "add --all", "commit --quiet --message=Miniature"):
            git(self.tree, *command.split())
        git(self.folder, "clone", "--quiet", "--bare", self.tree, self.served / "mini/jax.git")
        git(self.served / "mini/jax.git", "update-server-info")
        commit = git(self.tree, "rev-parse", "HEAD")
        return {"git": "https://github.com/mini/jax.git", "commit": commit}

    def publish_bazel(self, program):
        """Serve `program` as a release of Bazel, whose hash the tree lists as upstream's does."""
        file = f"bazel-{BAZEL}-linux-x86_64"
        release = self.served / f"bazelbuild/bazel/releases/download/{BAZEL}"
        release.mkdir(parents=True)
        shutil.copyfile(program, release / file)
        entry = f'dict(\n  file="{file}",\n  sha256=(\n    "{sha256_of(program)}"\n  ),\n)\n'
        self.write("build/tools/utils.py", entry)

    def use_mingw(self):
        self._stand_in_for("win-x86_64")
        found = {
            "AR": shutil.which("x86_64-w64-mingw32-ar"),
            "HEADER_OPTIONS": list(map(str, mingw.without_posix(self.folder / "headers"))),
        }
        self.write("toolchain/found.bzl", _assignments(found))

    def like_upstream(self, host, tools):
        """Make wheels of upstream's layout, as on `host`. `tools` are the compilers' folders."""
        self.release["TOOLS"] = os.pathsep.join(map(str, tools)) or os.defpath
        self._stand_in_for(host)
        if self.era == "F":  # No patch asks for XLA, and without Bzlmod nothing else fetches it.
            xla = _call("local_repository", {"name": "xla", "path": str(TREE / "xla")})
            self.write("WORKSPACE", xla + _SETTINGS)
        if host.startswith("win"):
            self.use_mingw()
            headers = self.folder / "headers"
            if self.version != "0.3.10":  # No other release compiles the code that needs this.
                (headers / "dirent.h").symlink_to(
                    (headers / "io.h").resolve().with_name("dirent.h")
                )
        version = Version(self.version)
        gpus = "sm_90,sm_100,compute_120" if self.era in "EF" else "compute_90"
        default = f"--repo_env=HERMETIC_CUDA_COMPUTE_CAPABILITIES=sm_50,sm_60,sm_70,sm_80,{gpus}"
        with (self.tree / ".bazelrc").open("a") as stream:
            stream.write(f"build:cuda12 {default}\n")
        wanted, listed = next(pair for first, pair in _BAZELS.items() if version >= Version(first))
        self.write(".bazelversion", f"{wanted}\n")
        files = [f"bazel-{listed}-{system}" for system in _BAZEL_SYSTEMS]
        table = (f'dict(file="{file}", sha256=("{"ab" * 32}"))\n' for file in files)
        self.write("build/tools/utils.py", "".join(table))

    def _stand_in_for(self, host):
        self.release |= {"HOST": host, "TAG": _TAGS[host]}
        self.write("build/release.bzl", _assignments(self.release))

    def recipe(self, platform="linux-mini-cpu", origin=None, **source):
        """Write a recipe, and return the arguments that build it."""
        names = ["jaxlib"]
        names += ["jax-cuda12-plugin", "jax-cuda12-pjrt"] if "cuda" in platform else []
        recipe = {
            "schema": 1,
            "include": ["parts/source-jax"],
            "platform": platform,
            "project": "jaxlib",
            "releases": f"=={self.version}",
            "wheels": {name: {"matches": "jaxlib"} for name in names} | {"jaxlib": {}},
            "source": {
                "trees": [{"version": self.version, **(origin or self.as_archive())}],
                "wheels": {name: {"published": False} for name in names},
                "requires": [],
                "machine": {
                    "hosts": ["linux-x86_64"],
                    "disk_gb": 0,
                    "memory_gb": 0,
                    "tools": {"clang": {"programs": ["sh"], "remedy": "The miniature needs none."}},
                },
                **source,
            },
            "promises": {
                "wheels": {
                    name: {"projects": ["*"], "binaries": ["*listing.*"]}
                    for name in _SHIPPED_PROMISES
                }
            },
            "checks": {"probes": {"listing": {"script": str(TREE / "probe_listing.py")}}},
        }
        (self.recipes / "mini.toml").write_text(tomlkit.dumps(recipe))
        folders = ["--recipes", self.recipes, "--patches", self.patches]
        # This patch would bring NumPy from an index.
        return ["wheel", "--platform", platform, *folders, "--skip-patch", "numpy-bound"]

    def patch(self, name, target, diff):
        edit = {"kind": "diff", "target": target, "versions": "*", "file": "edit.diff"}
        (self.patches / name).mkdir(exist_ok=True)
        (self.patches / name / "edit.diff").write_text(diff)
        spec = {"schema": 1, "summary": "A test's patch", "edits": [edit]}
        (self.patches / name / "patch.toml").write_text(tomlkit.dumps(spec))

    def _pin(self, url, sha256):
        """Pin the dependency where, and how, upstream does in this era."""
        own = ["//third_party/xla:own.patch", "//third_party/xla:empty.patch"]
        self.write("third_party/xla/BUILD", "")
        self.write("third_party/xla/own.patch", flag_diff("UpstreamsPatch"))
        self.write("third_party/xla/empty.patch", "\n")
        pin = {"name": self.dependency, "urls": [url], "strip_prefix": f"xla-{_COMMIT}"}
        if self.era == "A":
            self.write("WORKSPACE", _HTTP_ARCHIVE + _call("http_archive", pin, sha256) + _SETTINGS)
            return
        if self.era == "F":
            # Bazel itself reads WORKSPACE here: with Bzlmod it cannot start without a registry.
            integrity = "sha256-" + base64.b64encode(bytes.fromhex(sha256)).decode()
            pin |= {"module_name": pin.pop("name"), "integrity": integrity, "patches": own}
            self.write("MODULE.bazel", _call("archive_override", pin | {"patch_strip": 1}))
            self.write("WORKSPACE", 'local_repository(name = "xla", path = "none")\n' + _SETTINGS)
            return
        revision = _assignments({"XLA_COMMIT": _COMMIT, "XLA_SHA256": sha256})
        if self.era == "E":
            self.write("third_party/xla/revision.bzl", revision)
            revision = 'load(":revision.bzl", "XLA_COMMIT", "XLA_SHA256")\n'
        self.write(
            "third_party/xla/workspace.bzl",
            f"""{_HTTP_ARCHIVE}{revision}
def repo():
    http_archive(
        name = "xla",
        sha256 = XLA_SHA256,
        strip_prefix = "xla-{{commit}}".format(commit = XLA_COMMIT),
        urls = ["{url.replace(_COMMIT, "{commit}")}".format(commit = XLA_COMMIT)],
        patches = {json.dumps(own if self.era == "E" else [])},
        patch_args = ["-p1"],
    )
""",
        )
        self.write(
            "WORKSPACE", 'load("//third_party/xla:workspace.bzl", "repo")\nrepo()\n' + _SETTINGS
        )


def describe_library(wheel, folder):
    """What the library in a Linux wheel says of how it was built."""
    target = folder / hashlib.sha256(wheel.read_bytes()).hexdigest()[:8]
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(target)
    program = "import json, jaxlib; print(json.dumps(jaxlib.describe()))"
    return json.loads(subprocess.check_output([sys.executable, "-c", program], cwd=target))


def _assignments(values):
    return "".join(f"{name} = {value!r}\n" for name, value in values.items())


def _call(rule, attributes, sha256=None):
    attributes = attributes | ({"sha256": sha256} if sha256 else {})
    return f"{rule}({', '.join(f'{name} = {value!r}' for name, value in attributes.items())})\n"
