"""Which of the user's environment variables reach each kind of child process."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

from jaxbuild.formats.catalog.documents import RECIPES, read_toml

_PYTHONS = ("PYTHON*", "VIRTUAL_ENV*")
_PLAIN_OUTPUT = {"PYTHONIOENCODING": "utf-8:backslashreplace", "PYTHONUNBUFFERED": "1"}


def for_scripts(environ: Mapping[str, str]) -> dict[str, str]:
    """For probes and reproducers. The variables of the libraries under test are data."""
    libraries = read_toml(RECIPES / "data" / "variables.toml")["unset"]
    kept = _without(environ, [*_PYTHONS, "WINE*", "QEMU_*", *libraries])
    return kept | _PLAIN_OUTPUT


def for_kits() -> dict[str, object]:
    """The same rules as data, with the variables that a kit points into its own folder."""
    names = read_toml(RECIPES / "data" / "variables.toml")
    return {
        "unset": [*_PYTHONS, *names["unset"]],
        "set": _PLAIN_OUTPUT,
        "folders": names["folders"],
    }


def for_uv(environ: Mapping[str, str]) -> dict[str, str]:
    return _without(environ, [*_PYTHONS, "UV_*", "CONDA_*"])


def _without(environ: Mapping[str, str], globs: list[str]) -> dict[str, str]:
    kept = {}
    for name, value in environ.items():
        if not any(fnmatchcase(name, glob) for glob in globs):
            kept[name] = value
    return kept
