"""Each test breaks an environment, runs the printed command, and sees the cure.

Small stand-ins on a loopback index bear the names and versions of jax and its libraries. Only the
tests at the end use the real packages.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from jaxbuild.formats.catalog.loading import load_catalog
from jaxbuild.tools.known_failures import load_failures
from jaxbuild.tools.venvs import venv_python
from tests.checking.diagnosis.samples import KNOWN, WHOLE_LOGS, traceback
from tests.helpers.demo import write
from tests.helpers.environments import add, environment, follow
from tests.helpers.lab import ALL_PASS, KERNELS, REPORTING, Lab
from tests.helpers.wheels import make_wheel

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="the remedies run in a Linux shell"),
]

OLD = "import jax\njax.tree_map\n"  # jax 0.6.0 removed it.
NEW = "import jax\njax.shard_map\n"  # jax 0.6.1 added it.
FINE = "import jax\n"
NUMPY = """\
class arange:
    def __init__(self, n): pass
    def __add__(self, n): return self
    def block_until_ready(self): pass
"""


def python(folder, code):
    return subprocess.run([venv_python(folder), "-B", "-c", code], capture_output=True, text=True)


class Shop:
    """A loopback index, an environment, and a recipe whose kernels always pass."""

    def __init__(self, server, folder, jaxbuild):
        self.server, self.folder, self.jaxbuild = server, folder, jaxbuild
        self.env = folder / "an env"
        write(folder / "recipes/probe.py", REPORTING + ALL_PASS)
        patches = json.dumps(list(load_catalog().patches))  # Their reproducers need the real jax.
        write(
            folder / "recipes/jax.toml",
            f'schema = 1\nplatform = "{Lab.platform}"\nreleases = "*"\n[wheels.jax]\n'
            f'[checks.probes.own]\nscript = "probe.py"\n{KERNELS}'
            f"[checks.rules.stand-in]\nunneeded_patches = {patches}\n",
        )

    def publish(self, name, version, code="", files=None, **options):
        files = files or {f"{name.replace('-', '_')}/__init__.py": code}
        return make_wheel(self.server.files, name, version, files, **options)

    def jax(self, version, code="", **options):
        name = "tree_map" if version < "0.6" else "shard_map"
        files = {"jax/__init__.py": f"{name} = 1\n{code}", "jax/numpy.py": NUMPY}
        return self.publish("jax", version, files=files | {"jax/scipy/linalg.py": ""}, **options)

    def install(self, *wheels, direct=()):
        """As if from the index, apart from the projects in `direct`."""
        environment(self.env, *wheels)
        next(self.env.glob("lib/*/site-packages/jax")).joinpath("__pycache__").mkdir()  # As by pip.
        for note in self.env.glob("lib/*/site-packages/*/direct_url.json"):
            if note.parent.name.partition("-")[0] not in direct:
                note.unlink()

    def run(self, *arguments):
        options = ["--recipes", self.folder / "recipes", "--index-url", self.server.index]
        before = sorted(self.env.rglob("*"))
        result = self.jaxbuild(*arguments, "--env", self.env, *options, "--json")
        assert sorted(self.env.rglob("*")) == before
        return result

    def smoke(self, *arguments):
        return self.run("smoke", "--platform", Lab.platform, *arguments)

    def cure(self, result, code):
        """Returns the versions that the command installs."""
        assert python(self.env, code).returncode
        follow(result.json["remedy"], UV_NO_CACHE="1")
        assert python(self.env, code).stderr == ""
        return re.findall(r"[\w-]+==[\d.]+", result.json["remedy"].split("`")[1])


@pytest.fixture
def shop(server, tmp_path, jaxbuild):
    return Shop(server, tmp_path, jaxbuild)


def test_an_old_package_is_upgraded_under_the_name_of_its_project(shop):
    def checkpoint(version, code, needs="jax"):
        files = {"space/checkpoint/__init__.py": code}
        return shop.publish("space-checkpoint", version, files=files, requires=[needs])

    shop.install(shop.jax("0.6.2"), checkpoint("1", OLD))
    shop.publish("space", "9"), shop.jax("0.7.2")
    checkpoint("2", FINE), checkpoint("3", FINE, "jax>=0.7")
    result = shop.smoke()
    assert result.json["cause"].startswith("space-checkpoint uses `jax.tree_map`, which jax 0.6.0")
    assert (result.code, result.json["problems"][0]["verified"]) == (1, "tried")
    assert shop.cure(result, "import space.checkpoint") == ["space-checkpoint==2"]


def test_the_version_that_changes_the_fewest_packages_is_chosen(shop):
    shop.install(shop.jax("0.6.2"), shop.publish("lib", "1", OLD, requires=["jax"]))
    shop.publish("lib", "2", FINE), shop.publish("lib", "3", FINE, requires=["cloud"])
    shop.publish("cloud", "1")
    for file in shop.server.files.iterdir():
        year = 2025 if file.name.startswith("lib-3") else 2024
        shop.server.attributes[file.name] = {"data-upload-time": f"{year}-01-01T00:00:00Z"}
    assert shop.cure(shop.smoke(), "import lib") == ["lib==2"]


def test_a_package_that_is_too_new_goes_back_and_a_newer_jax_is_offered(shop):
    shop.install(shop.jax("0.5.3"), shop.publish("lib", "2", NEW, requires=["jax"]))
    shop.publish("lib", "1", FINE, requires=["jax"])
    result = shop.smoke()
    assert "Your jax is too old" in result.json["cause"]
    assert "jax>=0.6.1" in result.json["remedy"]
    assert shop.cure(result, "import lib") == ["lib==1"]


def test_jax_goes_back_if_the_newest_package_is_no_cure_and_its_neighbour_goes_with_it(shop):
    helper = shop.publish("helper", "2", NEW, requires=["jax"])
    shop.install(shop.jax("0.6.2"), shop.publish("lib", "1", OLD, requires=["jax"]), helper)
    shop.publish("lib", "2", OLD, requires=["jax"]), shop.publish("helper", "1", FINE)
    shop.jax("0.5.3")
    assert shop.cure(shop.smoke(), "import lib, helper") == ["helper==1", "jax==0.5.3"]


def test_packages_that_fail_side_by_side_get_one_command(shop):
    shop.install(shop.jax("0.6.2"), *(shop.publish(n, "1", OLD, requires=["jax"]) for n in "ab"))
    shop.publish("a", "2", FINE), shop.publish("b", "2", FINE)
    result = shop.smoke()
    assert len({found["remedy"] for found in result.json["problems"]}) == 1
    assert shop.cure(result, "import a, b") == ["a==2", "b==2"]


def test_a_package_from_a_folder_is_never_replaced_by_its_namesake(shop):
    shop.install(shop.jax("0.6.2"), shop.publish("mine", "1", OLD), direct=["mine"])
    shop.publish("mine", "2", FINE), shop.jax("0.5.3")
    assert shop.cure(shop.smoke(), "import mine") == ["jax==0.5.3"]


def test_a_script_that_fails_in_a_call_names_the_project_that_it_called(shop):
    def lib(version, name):
        files = {"lib/__init__.py": f"import jax\ndef fit():\n    return jax.{name}\n"}
        return shop.publish("lib-dist", version, files=files, requires=["jax"])

    shop.install(shop.jax("0.6.2"), lib("1", "tree_map"))
    lib("2", "__dict__['tree_map']"), shop.jax("0.5.3")
    result = shop.smoke("--check", write(shop.folder / "use.py", "import lib\nlib.fit()"))
    assert result.json["cause"].startswith("lib-dist uses")
    assert shop.cure(result, "import lib; lib.fit()") == ["jax==0.5.3"]


def test_code_that_a_package_loads_lazily_is_checked(shop):
    loader = "import importlib\n__getattr__ = lambda name: importlib.import_module('lib.' + name)"
    files = {"lib/__init__.py": loader, "lib/on_jax.py": OLD}
    shop.install(shop.jax("0.6.2"), shop.publish("lib", "1", files=files))
    shop.jax("0.5.3")
    assert shop.cure(shop.smoke(), "import lib; lib.on_jax") == ["jax==0.5.3"]


def test_what_is_optional_does_not_fail_an_environment(shop):
    files = {"a/__init__.py": FINE, "a/more.py": OLD, "_stray/__init__.py": "raise KeyError"}
    shop.install(
        shop.jax("0.6.2"),
        shop.publish("a", "1", files=files, requires=["jax"]),
        shop.publish("b", "1", files={"b/__init__.py": "", "b/backend.py": OLD}),
        shop.publish("c", "1", FINE + "import plots", requires=["jax", "plots; extra == 'x'"]),
        shop.publish("d", "1", FINE + "raise OSError('no display')"),
    )
    result = shop.smoke()
    checks = {check["name"]: check["status"] for check in result.json["checks"]}
    assert [checks[f"package:{n}"] for n in "abcd"] == ["passed", "passed", "not-run", "not-run"]
    assert (result.code, [found["fails"] for found in result.json["problems"]]) == (0, [False] * 2)


@pytest.mark.optin
def test_a_required_dependency_that_is_missing_is_installed(shop):
    shop.install(shop.jax("0.6.2"), shop.publish("lib", "1", "import dep", requires=["jax", "dep"]))
    shop.publish("dep", "1")
    assert shop.cure(shop.smoke(), "import lib") == ["dep==1"]


@pytest.fixture
def old_numpy(shop):
    """A jax that needs this NumPy, beside an old one and a package that was built for NumPy 1."""

    def make(least):
        numpys = [shop.publish("numpy", v, f"v = {v}") for v in ("1.23", "1.26", "2.2")]
        cv = shop.publish("cv", "1", "import numpy; assert numpy.v < 2", requires=["numpy"])
        code = f"import numpy; assert numpy.v >= {least}"
        shop.install(shop.jax("0.6.2", code, requires=[f"numpy>={least}"]), numpys[0], cv)

    return make


def test_numpy_stays_on_1_if_it_can(shop, old_numpy):
    old_numpy(1.25)
    shop.publish("cv", "2", requires=["numpy"])
    assert shop.cure(shop.smoke(), "import jax, cv") == ["numpy==1.26"]


@pytest.mark.optin
def test_if_numpy_must_go_to_2_then_what_it_would_break_goes_with_it(shop, old_numpy):
    old_numpy(2.0)
    shop.publish("cv", "2", requires=["numpy"])
    assert shop.cure(shop.smoke(), "import jax, cv") == ["cv==2", "numpy==2.2"]


def test_a_command_that_would_break_another_package_is_not_printed(shop, old_numpy):
    old_numpy(2.0)
    remedy = shop.smoke().json["remedy"]
    assert ("pip install" in remedy, "`jaxbuild env " in remedy) == (False, True)


def test_offline_the_command_keeps_numpy_on_1_and_is_called_unverified(shop, old_numpy):
    old_numpy(1.25)
    result = shop.smoke("--offline")
    assert ("not verified" in result.json["remedy"], shop.server.requests) == (True, [])
    follow(result.json["remedy"], UV_NO_CACHE="1", UV_INDEX_URL=shop.server.index)
    assert python(shop.env, "import jax, cv").stderr == ""


def test_the_package_that_holds_a_dependency_back_moves_and_no_other(shop):
    shop.install(
        shop.jax("0.6.2", "import dep; dep.new", requires=["dep>=2"]),
        shop.publish("dep", "1"),
        shop.publish("holder", "1", requires=["dep<2", "other"]),
        shop.publish("other", "1", requires=["absent"]),
    )
    shop.publish("dep", "2", "new = 1"), shop.publish("other", "2")
    shop.publish("holder", "2", requires=["dep", "other"])
    shop.publish("holder", "3", requires=["dep", "other>=2"])
    assert shop.cure(shop.smoke(), "import jax") == ["dep==2", "holder==2"]


@pytest.mark.optin
def test_stacks_that_do_not_fit_in_the_address_space(shop):
    threads = """\
import threading, time
for _ in range(8):
    threading.Thread(target=time.sleep, args=[9], daemon=True).start()
"""
    shop.install(shop.jax("0.6.2", threads))
    options = f"--recipes recipes --platform {Lab.platform} --env 'an env'"
    limits = "ulimit -S -s 1000000 -v 7000000"
    smoke = f"{limits} && {sys.executable} -m jaxbuild smoke {options}"
    env = {**os.environ, "MALLOC_ARENA_MAX": "1"}
    out = subprocess.run(["bash", "-c", smoke], capture_output=True, text=True, env=env).stdout
    assert "ulimit -v 7000000" in out
    cure = f"{limits} && {re.search('`(.+?)`', out)[1]} && 'an env/bin/python' -c 'import jax'"
    subprocess.run(["bash", "-c", cure], check=True)


CUDA_LIBRARY = ("nvidia-cudnn-cu12", "1", "9.1")
# For each failure: the package that causes it, its bad version and its good one.
CURES = {
    "jaxlib-too-new": ("jaxlib", "0.4.30", "0.4.23"),
    "jaxlib-too-old": ("jaxlib", "0.4.13", "0.4.27"),
    "no-jaxlib": ("jaxlib", "0.1", "0.6.2"),
    "ml-dtypes-too-new": ("ml-dtypes", "0.3.1", "0.2.0"),
    "ml-dtypes-too-old": ("ml-dtypes", "0.4", "0.5"),
    "numpy-too-old": ("numpy", "1.21", "1.26"),
    "built-for-numpy-1": ("ml-dtypes", "0.3", "0.4"),
    "plugin-version": ("jax-cuda12-plugin", "0.7.2", "0.7.1"),
    "cudnn-without-code": ("nvidia-cudnn-cu12", "9.11", "9.10"),
    "old-ptxas": ("nvidia-cuda-nvcc-cu12", "12.1", "12.9"),
    "no-libtpu": ("stand-in-library", "1", "2"),
    **dict.fromkeys(("cuda-library-not-loaded", "cuda-library-too-old"), CUDA_LIBRARY),
    **dict.fromkeys(("cudnn-not-started", "cusolver-not-started"), CUDA_LIBRARY),
    **dict.fromkeys(("no-cuda-compiler", "no-backend", "cpu-only"), CUDA_LIBRARY),
}


def test_every_cure_in_the_catalog_has_a_case():
    listed = {name for name, failure in load_failures().items() if failure.cures}
    assert listed == {*CURES, "metal-plugin"}


IN_CI = ("built-for-numpy-1", "plugin-version", "no-backend")  # One of each form of cure.


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if name in IN_CI else pytest.mark.optin) for name in CURES]
)
def test_the_failure_in_a_log_is_cured_in_its_environment(shop, name):
    project, bad, good = CURES[name]
    module, extras = project.replace("-", "_"), ("cpu", "cuda12", "tpu")
    needs = [f"{project}=={good}; extra == '{extra}'" for extra in extras]
    jax = shop.jax("0.6.2", f"import {module}", requires=needs, extras=extras)
    shop.install(jax, shop.publish(project, bad, "raise RuntimeError"))
    shop.publish(project, good)
    log = dict([*reversed(KNOWN), *WHOLE_LOGS])[name]
    if name == "built-for-numpy-1":
        log = traceback(log, f"{module}/__init__.py")
    result = shop.run("explain", write(shop.folder / "a.log", log))
    assert result.json["name"] == name
    assert shop.cure(result, "import jax") == [f"{project}=={good}"]


@pytest.mark.optin
def test_jax_goes_back_for_the_metal_plugin(shop):
    shop.install(shop.jax("0.6.2"), shop.publish("jaxlib", "0.6.2"))
    shop.jax("0.5.0"), shop.publish("jaxlib", "0.5.0")
    result = shop.run("explain", write(shop.folder / "a.log", dict(KNOWN)["metal-plugin"]))
    assert shop.cure(result, OLD) == ["jax==0.5.0", "jaxlib==0.5.0"]


@pytest.mark.parametrize(("code", "release"), [(OLD, "0.6.2"), (NEW, "0.5.3")])
def test_with_only_a_log_the_command_bounds_jax_and_guesses_no_project(shop, code, release):
    wheels = {version: shop.jax(version) for version in ("0.5.3", "0.6.2")}
    shop.install(wheels[release], shop.publish("lib-dist", "1", files={"lib/__init__.py": code}))
    log = write(shop.folder / "a.log", python(shop.env, "import lib").stderr)
    remedy = shop.jaxbuild("explain", log, "--json").json["remedy"]
    assert not re.search(r"install[^`]* lib\b", remedy)
    where = {"VIRTUAL_ENV": str(shop.env), "UV_INDEX_URL": shop.server.index, "UV_NO_CACHE": "1"}
    follow(remedy.replace("`pip", "`uv pip"), **where)
    assert python(shop.env, "import lib").stderr == ""


TFP = "from tensorflow_probability.substrates import jax as tfp; tfp.distributions.Normal(0., 1.)"
ORBAX = """import os, tempfile, jax, orbax.checkpoint as ocp
ocp.PyTreeCheckpointer().save(os.path.join(tempfile.mkdtemp(), "a"), {"a": jax.numpy.ones(2)})"""
NUMPY_1 = "jaxlib==0.5.1 scipy==1.14.1 ml-dtypes==0.4.1 opencv-python-headless==4.7.0.72"


@pytest.mark.optin
@pytest.mark.registry
@pytest.mark.parametrize(
    ("requirements", "then", "code", "words"),
    [
        ("jax==0.7.0 tensorflow-probability==0.25.0", "", TFP, "tensorflow-probability uses"),
        ("jax==0.8.0 orbax-checkpoint==0.11.13", "", ORBAX, "too new"),
        ("jax==0.5.3 orbax-checkpoint==0.11.24", "", ORBAX, "too old"),
        ("jax==0.10.0 numpyro==0.20.1", "", "import numpyro", "numpyro uses"),
        (f"jax==0.5.2 numpy<2 pip {NUMPY_1}", "numpy==1.23.5", "import cv2, jax", "needs numpy"),
    ],
    ids=["tfp", "old orbax", "new orbax", "numpyro", "opencv"],
)
def test_real_packages_are_cured(jaxbuild, requirements, then, code, words):
    folder = add(environment(Path("env").resolve()), *requirements.split())
    if then:
        add(folder, "--no-deps", then)
    assert python(folder, code).returncode
    # The newer orbax-checkpoint fails only when it saves.
    more = ["--check", write(Path("save.py"), code)] if words == "too old" else []
    found = jaxbuild("smoke", "--env", folder, *more, "--json").json
    assert (words in found["cause"], found["problems"][0]["verified"]) == (True, "tried")
    follow(found["remedy"])
    assert python(folder, code).returncode == 0
