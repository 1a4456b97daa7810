"""Hold NVIDIA's libraries to the versions that the CUDA plugin was built for. It needs no GPU.

The option `chosen` has the versions that an installer would take. Without it, the libraries that
are installed are loaded, first by the plugin's own means and then one file at a time.
"""

from __future__ import annotations

import ctypes
import importlib
import os
import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import NamedTuple, Tuple

from protocol import ORDER, Failed, NotRun, describe, report

Version = Tuple[int, int]


class Library(NamedTuple):
    title: str
    project: str
    """Without the suffix, such as -cu12, that most of NVIDIA's projects have."""
    functions: str = ""
    """The start of the names of the plugin's two functions for it, if it has them."""


RUNTIME = Library("CUDA", "nvidia-cuda-runtime", "cuda_runtime")
CUDNN = Library("cuDNN", "nvidia-cudnn", "cudnn")
CUPTI = Library("CUPTI", "nvidia-cuda-cupti", "cupti")
LIBRARIES = (
    RUNTIME,
    CUDNN,
    Library("cuBLAS", "nvidia-cublas", "cublas"),
    Library("cuFFT", "nvidia-cufft", "cufft"),
    Library("cuSOLVER", "nvidia-cusolver", "cusolver"),
    Library("cuSPARSE", "nvidia-cusparse", "cusparse"),
    CUPTI,
    Library("NVRTC", "nvidia-cuda-nvrtc"),
    Library("nvJitLink", "nvidia-nvjitlink"),
)
# Earlier releases refuse every library that is older than their own. Later ones refuse only cuDNN.
FIRST_TO_ACCEPT_OLDER = (0, 4, 26)
FIRST_CUDA_WITHOUT_SUFFIX = 13

BOUND_IT = (
    "Give that project a bound, with a patch of the kind `requirements`. If you skipped such a "
    "patch, build the set again with it."
)


class MachineFault(Failed):
    """A library that the set does not install is the cause."""

    def __init__(self, message: str, remedy: str) -> None:
        super().__init__(message)
        self.remedy = remedy


def installed_versions() -> dict[str, str]:
    found: dict[str, str] = {}
    for distribution in metadata.distributions():
        name = distribution.metadata["Name"] or ""
        found.setdefault(re.sub(r"[_.]+", "-", name).lower(), distribution.version)
    return found


def versions_module(installed: dict[str, str]) -> ModuleType:
    """jax takes the newest plugin. Before there were plugins, jaxlib held the CUDA code."""
    plugins = sorted(name for name in installed if re.fullmatch(r"jax-cuda\d+-plugin", name))
    package = plugins[-1].replace("-", "_") if plugins else "jaxlib.cuda"
    try:
        return importlib.import_module(f"{package}._versions")
    except ModuleNotFoundError as error:
        raise NotRun("This release does not say which versions it was built for.") from error
    except ImportError as error:
        if "executable stack" in str(error):
            raise NotRun(f"The plugin does not load with this glibc: {error}") from error
        raise


def decoded(library: Library, number: int) -> Version:
    if library is RUNTIME:
        return number // 1000, number % 1000 // 10
    if number >= 90000:
        return number // 10000, number // 100 % 100
    return number // 1000, number // 100 % 10


def built_for(library: Library, plugin: ModuleType) -> Version | None:
    if library is CUPTI or not library.functions:  # Their projects are numbered like the toolkit.
        library = RUNTIME
    function = getattr(plugin, f"{library.functions}_build_version", None)
    return decoded(library, function()) if function else None


def numbers(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"\d+", version))


def misfit(library: Library, version: tuple[int, ...], built: Version) -> str | None:
    """The major number is part of the file's name, so no other can be opened."""
    text = f"{library.title} {built[0]}.{built[1]}"
    if version[0] != built[0]:
        return f"the plugin was built for {text}, and opens only {library.title} {built[0]}"
    is_strict = numbers(metadata.version("jaxlib"))[:3] < FIRST_TO_ACCEPT_OLDER
    refuses_older = library is CUDNN or (is_strict and library.functions)
    if refuses_older and version[:2] < built:
        return f"the plugin was built for {text}, and refuses an older one"
    return None


def for_this_cuda(versions: dict[str, str], cuda: int) -> dict[str, str]:
    """An environment with PyTorch can have NVIDIA's projects for two versions of CUDA."""
    found = {}
    for project, version in versions.items():
        suffix = re.search(r"-cu(\d+)$", project)
        fits = int(suffix[1]) == cuda if suffix else cuda >= FIRST_CUDA_WITHOUT_SUFFIX
        if fits and project.startswith("nvidia-"):
            found[project] = version
    return found


def project_of(library: Library, versions: dict[str, str]) -> str | None:
    for project in versions:
        if re.fullmatch(rf"{library.project}(-cu\d+)?", project):
            return project
    return None


def compare(versions: dict[str, str], plugin: ModuleType) -> list[str]:
    """Returns each library that fits, with its version."""
    fitting, problems = [], []
    for library in LIBRARIES:
        project, built = project_of(library, versions), built_for(library, plugin)
        if not (project and built):
            continue
        problem = misfit(library, numbers(versions[project]), built)
        if problem:
            problems.append(f"it gets {project} {versions[project]}, but {problem}")
        else:
            fitting.append(f"{library.title} {versions[project]}")
    if problems:
        raise Failed("; ".join(problems))
    return fitting


def lacking_in(versions: dict[str, str], plugin: ModuleType) -> list[str]:
    """The libraries that the plugin opens and no project brings, with their versions."""
    lacking = []
    for library in LIBRARIES:
        built = built_for(library, plugin)
        is_needed = hasattr(plugin, f"{library.functions}_get_version")
        if built and is_needed and not project_of(library, versions):
            lacking.append(f"{library.title} {built[0]}.{built[1]}")
    return lacking


def is_opened(file_name: str) -> bool:
    return any(fnmatchcase(file_name, glob) for glob in ORDER["files"])


def files_of(versions: dict[str, str]) -> list[Path]:
    found = []
    for project in sorted(versions):
        for file in metadata.files(project) or ():
            if is_opened(file.name):
                found.append(Path(str(file.locate())).resolve())
    return found


def open_as_the_plugin_does(versions: dict[str, str], plugin: ModuleType, cuda: int) -> None:
    try:
        loader = importlib.import_module(f"jax_plugins.xla_cuda{cuda}")
    except ModuleNotFoundError:
        loader = None
    if hasattr(loader, "_load_nvidia_libraries"):
        loader._load_nvidia_libraries()  # type: ignore[union-attr]
    for library in LIBRARIES:
        ask = getattr(plugin, f"{library.functions}_get_version", None)
        is_installed = project_of(library, versions) is not None
        if not ask or not (is_installed or ORDER["device"]):
            continue
        try:
            require_usable(library, ask, plugin)
        except Failed as error:
            if is_installed:
                load_each(files_of(versions))  # The loader's own message says more.
                raise
            remedy = f"The wheels bring no {library.title}. Install it where the loader finds it."
            raise MachineFault(str(error), remedy) from error


def require_usable(library: Library, ask: Callable[[], int], plugin: ModuleType) -> None:
    try:
        number = ask()
    except RuntimeError as error:
        # A recent CUPTI gives the same error without a driver as the plugin does without CUPTI.
        is_open = any("libcupti.so" in path for path in mapped_files())
        if library is CUPTI and is_open and not ORDER["device"]:
            return
        raise Failed(f"the plugin cannot open {library.title}: {error}") from error
    built = built_for(library, plugin)
    if library is CUPTI or not built:  # CUPTI gives the version of its interface.
        return
    version = decoded(library, number)
    problem = misfit(library, version, built)
    if problem:
        raise Failed(f"it opens {library.title} {version[0]}.{version[1]}, but {problem}")


def load_each(files: list[Path]) -> None:
    """cuDNN opens most of its files only at the first convolution, and XLA opens NCCL later too."""
    problems = []
    for path in files:
        try:
            ctypes.CDLL(str(path))
        except OSError as error:
            reason = re.sub(r"/\S*/", "", str(error))
            problems.append(f"{path.name} does not load ({reason})")
    if problems:
        raise Failed("; ".join(problems))


def mapped_files() -> set[str]:
    return set(re.findall(r" (/.*)", Path("/proc/self/maps").read_text(errors="replace")))


def loaded_from_elsewhere(files: list[Path]) -> list[str]:
    opened = [path for path in mapped_files() if is_opened(Path(path).name)]
    return sorted(path for path in opened if Path(path) not in files)


def hiding_folders(files: list[Path]) -> list[str]:
    """The folders in LD_LIBRARY_PATH with another copy of one of these files."""
    found = []
    for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":"):
        copies = [Path(folder, path.name) for path in files]
        if folder and any(copy.exists() and copy.resolve() not in files for copy in copies):
            found.append(folder)
    return found


def load(versions: dict[str, str], plugin: ModuleType, cuda: int) -> str:
    files = files_of(versions)
    if not (files or ORDER["device"]):
        return "there is no file to load"
    try:
        open_as_the_plugin_does(versions, plugin, cuda)
        load_each(files)
    except Failed as error:
        folders = ", ".join(hiding_folders(files))
        if not folders:
            raise
        remedy = f"Take {folders} out of LD_LIBRARY_PATH. Its libraries hide those of the wheels."
        raise MachineFault(str(error), remedy) from error
    others = loaded_from_elsewhere(files)
    detail = f"{len(files)} files load"
    return f"{detail}; from outside the wheels: {', '.join(others)}" if others else detail


def check() -> str:
    installed = installed_versions()
    plugin = versions_module(installed)
    cuda = plugin.cuda_runtime_build_version() // 1000
    chosen = ORDER["chosen"]
    versions = for_this_cuda(installed if chosen is None else chosen, cuda)
    fitting = ", ".join(compare(versions, plugin))
    if chosen is None:
        detail = f"the plugin opens {fitting or 'its libraries'}; {load(versions, plugin, cuda)}"
    else:
        detail = f"the versions fit the plugin, and --conformance would load them: {fitting}"
    lacking = ", ".join(lacking_in(versions, plugin))
    if lacking and not ORDER["device"]:
        raise NotRun(
            f"No wheel brings these, so they are checked only where there is a GPU: {lacking}."
        )
    return detail


def main() -> None:
    name = ORDER["reports"][0]
    try:
        report(name, "passed", check())
    except NotRun as error:
        report(name, "not-run", describe(error))
    except MachineFault as error:
        report(name, "failed", describe(error), remedy=error.remedy, error_kind="machine")
    except Failed as error:
        report(name, "failed", describe(error), remedy=BOUND_IT)


if __name__ == "__main__":
    main()
