"""Whether each of the vendor's installed libraries has code for every GPU that a set promises.

`audit-gpu-libraries` leaves out cuFFT and NVSHMEM. It runs only where a build or `smoke` has loaded
the libraries on this machine.
"""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from importlib.metadata import Distribution
from pathlib import Path

from jaxbuild.checking.audit.expectations import code_findings
from jaxbuild.checking.audit.findings import AuditIssue
from jaxbuild.formats.catalog.checks import LibraryCheck
from jaxbuild.formats.catalog.promises import Promises
from jaxbuild.tools.wheels.limits import Damaged

CHECK = "gpu-libraries"


def vendor_code_findings(
    installed: Sequence[Distribution], table: LibraryCheck, gpus: list[str], promises: Promises
) -> Iterator[AuditIssue]:
    """One library of a project may keep the code that another has lost, so each is judged alone."""
    # The readers of binaries are slow to import.
    from jaxbuild.checking.audit.elf import gpu_code_of

    for project in installed:
        name = f"{project.name} {project.version}"
        code = {}
        for path in _judged_files(project, table):
            try:
                found = gpu_code_of(path)
            except Damaged as error:
                yield AuditIssue(CHECK, f"{name}: {path.name} is {error}")
                continue
            if found:
                code[path.name] = sorted(found)
        faults = [issue for issue in code_findings(code, gpus, promises) if issue.fails]
        for fault in faults:
            yield AuditIssue(CHECK, f"{name}: {fault.text}")
        if code and not faults:
            yield AuditIssue(CHECK, f"{name} has code for {' '.join(gpus)}", fails=False)


def _judged_files(project: Distribution, table: LibraryCheck) -> Iterator[Path]:
    for file in project.files or ():
        is_opened = any(fnmatchcase(file.name, glob) for glob in table.files)
        is_exempt = any(fnmatchcase(file.name, glob) for glob in table.unaudited)
        if is_opened and not is_exempt:
            yield Path(str(file.locate()))
