"""The audit of a set of wheels."""

from collections.abc import Sequence
from pathlib import Path

from jaxbuild.catalog.recipes import Recipe
from jaxbuild.fetching.cache import Cache
from jaxbuild.sets.report import Check, Evidence
from jaxbuild.support.files import sha256_of
from jaxbuild.support.progress import Progress
from jaxbuild.wheels.reading import Wheel


def audit_set(
    wheels: Sequence[Path], *, recipe: Recipe | None, cache: Cache, progress: Progress
) -> list[Check]:
    problems = []
    for path in wheels:
        with progress.task(f"Auditing {path.name}"), Wheel(path) as wheel:
            problems += [f"{wheel.name}: {problem}" for problem in wheel.record_problems()]
    check = Check(
        name="audit-record",
        status="failed" if problems else "passed",
        evidence=Evidence.INSPECTED,
        detail="; ".join(problems) or "Every member matches RECORD",
        wheels={path.name: sha256_of(path) for path in wheels},
    )
    return [check]
