"""A PEP 517 backend that builds one wheel of a recipe's set. It is jaxbuild's only public module.

`[tool.jaxbuild]` in pyproject.toml holds options of `jaxbuild wheel`, by their long names, and
`wheel`, the project to return. A frontend's config settings override them.
"""

import io
import shutil
import sys
import tarfile
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from jaxbuild.cli.check_summary import print_checks
from jaxbuild.cli.output import only_the_last, report_error, stderr_progress
from jaxbuild.formats.build_options import BuildOptions
from jaxbuild.formats.catalog.documents import read_any_toml
from jaxbuild.formats.report import Report, WheelRecord, exit_code
from jaxbuild.support.errors import BadInput
from jaxbuild.support.host import Host
from jaxbuild.support.wording import suggest
from jaxbuild.workflows.build import build

__all__ = ["build_sdist", "build_wheel"]

_Settings = Mapping[str, Any]
_PYPROJECT = Path("pyproject.toml")
_NOT_SETTINGS = {"out", "dry-run", "analyze"}


def build_wheel(
    wheel_directory: str,
    config_settings: _Settings | None = None,
    metadata_directory: str | None = None,
) -> str:
    """Build and check the whole set, and return the name of the one wheel that was asked for."""
    with _reporting_errors(), tempfile.TemporaryDirectory() as out:
        options, name = _read_settings(config_settings)
        _plan_wheel(options, name)  # A wrong name must not wait for a build of hours.
        report = build(options.model_copy(update={"out": Path(out)}), stderr_progress())
        print_checks(report.checks, verbose=True)  # A frontend shows it only on request.
        if report.status == "failed":
            sys.exit(exit_code(report.checks))
        file = _find_wheel(report, name).file
        shutil.move(Path(out, file), Path(wheel_directory, file))
        return file


def build_sdist(sdist_directory: str, config_settings: _Settings | None = None) -> str:
    """Pack pyproject.toml and the project's folders that it names."""
    with _reporting_errors():
        options, name = _read_settings(config_settings)
        record = _plan_wheel(options, name)
    top = f"{record.name.replace('-', '_')}-{record.version}"
    metadata = f"Metadata-Version: 2.1\nName: {record.name}\nVersion: {record.version}\n".encode()
    with tarfile.open(Path(sdist_directory, f"{top}.tar.gz"), "w:gz", dereference=True) as archive:
        for path in (_PYPROJECT, *_named_paths(options)):
            archive.add(path, f"{top}/{path.as_posix()}")
        member = tarfile.TarInfo(f"{top}/PKG-INFO")
        member.size = len(metadata)
        archive.addfile(member, io.BytesIO(metadata))
    return f"{top}.tar.gz"


@contextmanager
def _reporting_errors() -> Iterator[None]:
    """A frontend shows what we print, and a traceback would bury it."""
    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        sys.exit(report_error(error, as_json=False))


def _read_settings(overrides: _Settings | None) -> tuple[BuildOptions, object]:
    """The options of the build, and the name of the wheel to return, if one is given."""
    table = read_any_toml(_PYPROJECT).get("tool", {}).get("jaxbuild", {})
    if not isinstance(table, dict):
        raise BadInput("tool.jaxbuild is not a table.", "Write [tool.jaxbuild], and keys under it.")
    settings = {"python": Host.current().python, **table, **(overrides or {})}
    repeatable = {"wheel": False, **BuildOptions.repeatable()}
    known = repeatable.keys() - _NOT_SETTINGS
    for key, value in settings.items():
        if key not in known:
            raise BadInput(f"jaxbuild has no setting '{key}'.", suggest(key, known))
        if isinstance(value, list) and not repeatable[key]:  # A frontend's repeated setting.
            if len(value) > 1:
                stderr_progress().warn(only_the_last(key, builds=True))
            settings[key] = value[-1] if value else None
    name = settings.pop("wheel", None)
    return BuildOptions.read(settings), name


def _plan_wheel(options: BuildOptions, name: object) -> WheelRecord:
    return _find_wheel(build(options.model_copy(update={"dry_run": True}), stderr_progress()), name)


def _find_wheel(report: Report, wanted: object) -> WheelRecord:
    wheels = {record.name: record for record in report.wheels}
    if wanted is None:
        wanted = report.wheels[0].name
    name = canonicalize_name(str(wanted))
    if name not in wheels:
        raise BadInput(f"The {report.platform} set has no wheel '{name}'.", suggest(name, wheels))
    return wheels[name]


def _named_paths(options: BuildOptions) -> list[Path]:
    here, paths = Path.cwd().resolve(), []
    for given in options.portable().values():
        values = given if isinstance(given, tuple) else (given,)
        for value in values:
            if not isinstance(value, Path) or value.is_absolute():
                continue
            if value.exists() and here in value.resolve().parents:
                paths.append(value)
    return paths
