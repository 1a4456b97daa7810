"""Whether each library that a set needs is bundled, declared or the system's."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from posixpath import basename

from packaging.utils import canonicalize_name

from jaxbuild.audit.findings import Finding, Inspection, Need, some
from jaxbuild.catalog.platforms import Platform
from jaxbuild.catalog.promises import Libraries, Promises


def library_findings(
    wheels: Sequence[Inspection], promises: Promises, platform: Platform | None
) -> Iterator[Finding]:
    bundled = {path for wheel in wheels for path in wheel.binaries}
    by_name = {basename(path).lower(): path for path in sorted(bundled)}
    # Loose wheels have no platform, and show their accelerator in a name or a label.
    purpose = (
        platform.accelerator if platform else " ".join(w.project + w.version_text for w in wheels)
    )
    faults: dict[str, list[str]] = defaultdict(list)
    to_install: dict[str, list[str]] = defaultdict(list)
    for need in (need for wheel in wheels for need in wheel.needs):
        elsewhere = by_name.get(basename(need.library).lower())
        # Windows goes by name alone, once a package has loaded the DLL or added its folder.
        if not bundled.isdisjoint(need.places) or (elsewhere and need.os == "win"):
            continue
        known = _known(need, promises)
        if known and (known.accelerator or "") in purpose:
            if known.part_of and not _is_declared(known, wheels):
                to_install[known.part_of].append(need.library)
        elif known:
            fault = f"{need.library} has no place in a set that is not for {known.accelerator}"
            faults[fault].append(need.needed_by)
        elif elsewhere:
            faults[f"{elsewhere} is not where the loader looks for it"].append(need.needed_by)
        else:
            fault = f"{need.library} is neither bundled, declared nor the system's"
            faults[fault].append(need.needed_by)
    for fault, paths in faults.items():
        yield Finding("libraries", f"{fault} (needed by {some(paths)})")
    for package, names in to_install.items():
        yield Finding("libraries", f"needs {package} ({some(sorted(names))})", fails=False)


def _known(need: Need, promises: Promises) -> Libraries | None:
    name = need.library.lower()
    for libraries in promises.libraries.values():
        if need.os in libraries.os and any(fnmatchcase(name, n.lower()) for n in libraries.names):
            return libraries
    return None


def _is_declared(libraries: Libraries, wheels: Sequence[Inspection]) -> bool:
    return any(
        fnmatchcase(canonicalize_name(requirement.name), libraries.project or "")
        for wheel in wheels
        for requirement in wheel.requirements
    )
