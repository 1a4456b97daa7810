"""Turning a problem's wishes into one command, which is resolved and then tried on a copy."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from packaging.utils import canonicalize_name

from jaxbuild.checking.compat.dependents import dependents_in
from jaxbuild.checking.diagnosis.inventory import Problem, Wish, load_knowledge
from jaxbuild.checking.diagnosis.packages import AT_ONCE, breakages_of, import_packages
from jaxbuild.checking.diagnosis.probing import Prober, output_of
from jaxbuild.checking.diagnosis.resolution import Changes, Resolver
from jaxbuild.checking.diagnosis.wishes import diagnose_in, other_version
from jaxbuild.formats.wheel_set import EnvironmentSpec
from jaxbuild.support.errors import DownloadFailed, MachineLacks
from jaxbuild.support.parallel import in_parallel
from jaxbuild.support.urls import public_url
from jaxbuild.support.wording import some
from jaxbuild.target.driver import SKIPPED
from jaxbuild.tools.download.settings import read_settings, uv_settings
from jaxbuild.tools.logs import Log
from jaxbuild.tools.venvs import NotInstallable, venv_site

_MOST_TRIALS = 6
_MOST_NEIGHBOURS = 30
_INSTALLS = re.compile(r"pip install (?!.*--force-reinstall)")


@dataclass(frozen=True)
class _Trial:
    """What the environment does with some changes laid over it."""

    working: list[str]
    failing: dict[str, str]
    """The output of each project that does not import, and of each check that fails."""
    passing: list[str] = field(default_factory=list)
    """The user's own checks."""


@dataclass(frozen=True)
class Cures:
    resolver: Resolver
    prober: Prober | None
    """None if nothing in the environment may be run."""
    rerun: Callable[[Collection[str], Path], Mapping[str, str | None]] = lambda names, site: {}
    """Runs the user's checks of these names with an overlay. A failed one gives its output."""
    _before: dict[str, bool] = field(default_factory=dict)

    def apply(self, problem: Problem) -> Problem:
        """The problem with a verified remedy, or with a word on why its remedy is not verified."""
        if not problem.wishes:
            if _INSTALLS.search(problem.remedy):
                return _unverified(problem, "")
            return problem
        context = self.resolver.context
        if context.settings.offline:
            return _unverified(problem, ", because --offline was given")
        # uv starts the environment's Python, and needs the network as it does so.
        if not self.prober or self.prober.enclosure.command:
            return _unverified(problem, ", because this Python runs only without a network")
        try:
            with context.progress.task("Looking for a remedy"):
                return self._search(problem, self.prober)
        except (DownloadFailed, MachineLacks, NotInstallable):
            return _unverified(problem, ", because uv could not fetch or read the packages")

    def apply_jointly(self, problems: Sequence[Problem]) -> Problem | None:
        """The first problem, with a command that has been tried and cures them all."""
        broken: dict[str, str] = {}
        for problem in problems:
            broken.update(problem.broken)
        # A trial finds the other packages still broken, and then they are changed too.
        checks = tuple(name for problem in problems for name in problem.checks)
        joint = self.apply(replace(problems[0], broken=broken, checks=checks))
        return joint if joint.verified == "tried" else None

    def _search(self, problem: Problem, prober: Prober) -> Problem:
        resolve = cache(self.resolver.changes_for)
        # The fewest changes come first, and another release of the project comes last.
        waiting = [wish for wish in problem.wishes if not wish.release]
        waiting.sort(key=lambda wish: len(resolve(wish) or ()))
        waiting += [wish for wish in problem.wishes if wish.release]
        tried: list[Changes] = []
        partial = None
        while waiting and len(tried) < _MOST_TRIALS:
            wish = waiting.pop(0)
            changes = resolve(wish)
            if changes == {} and len(problem.wishes) == 1:
                return _unverified(problem, ", and the installed versions meet the requirements")
            if not changes or changes in tried:
                continue
            if not problem.fails or _is_too_large(changes):
                said = "uv finds that it meets the packages' requirements. It was not tried."
                return self._cured(problem, wish, changes, "resolved", said)
            tried.append(changes)
            changed = prober.with_overlay(self._install(changes))
            trial = self._try(changed, changes, problem)
            uncured = trial.failing.keys() & {*problem.broken, *problem.checks}
            spoiled = {name for name in trial.failing.keys() - uncured if self._works(prober, name)}
            if not (uncured or spoiled or _still_lacks_the_name(problem, changed)):
                said = f"In a trial outside your environment, {_what_works(trial)}."
                return self._cured(problem, wish, changes, "tried", said)
            if problem.is_in_metadata and not spoiled and not partial:
                said = f"That meets the requirements, but {some(uncured)} has a further problem."
                partial = self._cured(problem, wish, changes, "resolved", said)
            wider = _widened(wish, [trial.failing[name] for name in uncured | spoiled], changed)
            if wider:
                waiting.insert(0, wider)
        return partial or self._without_a_cure(problem)

    def _install(self, changes: Changes) -> Path:
        """A folder in the cache with only the packages that change."""
        staying = self.resolver.conflicts.inventory.current.keys() - changes.keys()
        spec = EnvironmentSpec((), requires=_pins(changes), without=tuple(sorted(staying)))
        target = self.resolver.target
        return venv_site(self.resolver.context.installer.environment(spec, target), target.python)

    def _try(self, changed: Prober, changes: Changes, problem: Problem) -> _Trial:
        """Use the project, and import the packages that use it or anything that changes."""
        project = self.resolver.conflicts.recipe.project
        finished = changed.first_use(project)
        if finished and not finished.ok:
            return _Trial([], {project: output_of(finished)})
        trial = _Trial([project] if finished else [], {})
        for found in import_packages(changed, problem.broken):
            if found.status == "failed":
                trial.failing[found.copy.name] = found.output
            elif found.status == "passed":
                trial.working.append(found.copy.name)
            elif found.copy.name in problem.broken:
                trial.failing[found.copy.name] = found.detail
        done = {*trial.working, *trial.failing}
        if finished:
            done |= {copy.name for copy in self.resolver.conflicts.used}
        others = [name for name in _neighbours(changed, changes) if name not in done]
        others = others[:_MOST_NEIGHBOURS]
        runs = in_parallel(lambda name: changed.run("probe_package.py", [name]), others, AT_ONCE)
        for name, run in zip(others, runs, strict=True):
            if run.ok:
                trial.working.append(name)
            elif run.returncode != SKIPPED:
                trial.failing[name] = output_of(run)
        assert changed.overlay
        for name, output in self.rerun(problem.checks, changed.overlay).items():
            if output is None:
                trial.passing.append(name)
            else:
                trial.failing[name] = output
        return trial

    def _works(self, prober: Prober, name: str) -> bool:
        """Whether it can be imported as the environment is now."""
        if name not in self._before:
            finished = prober.first_use(name) or prober.run("probe_package.py", [name])
            self._before[name] = finished.ok
        return self._before[name]

    def _cured(
        self, problem: Problem, wish: Wish, changes: Changes, verified: str, said: str
    ) -> Problem:
        inventory = self.resolver.conflicts.inventory
        command = inventory.pip("install", "--no-deps", *self._index_options(), *_pins(changes))
        replaced = [inventory.current[name] for name in changes if name in inventory.current]
        sentences = [said, wish.advice]
        if replaced:
            sentences.insert(0, f"It replaces {some(map(str, replaced), most=8)}.")
        remedy = f"Run `{command}`\n{' '.join(sentences).strip()}"
        return replace(problem, remedy=remedy, verified=verified)

    def _without_a_cure(self, problem: Problem) -> Problem:
        project = self.resolver.conflicts.recipe.project
        current = self.resolver.conflicts.inventory.current
        apart = current.get(problem.culprit or project, current[project])
        command = self.resolver.conflicts.inventory.separate(apart)
        remedy = (
            "No versions were found that cure this and keep the other packages working. "
            f"Give {apart.name} an environment of its own: `{command}`"
        )
        return replace(problem, remedy=remedy)

    def _index_options(self) -> list[str]:
        """The places that jaxbuild looked in, and that the command's installer would not."""
        inventory, settings = self.resolver.conflicts.inventory, self.resolver.context.settings
        if inventory.has_pip:
            usual = read_settings(inventory.variables)
            known = [usual.index_url, *usual.extra_index_urls, *usual.find_links]
        else:
            known = [*" ".join(uv_settings(inventory.variables).values()).split()]
        places = {
            "--index-url": [settings.index_url] if settings.index_url else [],
            "--extra-index-url": settings.extra_index_urls,
            "--find-links": settings.find_links,
        }
        options = []
        for option, urls in places.items():
            for url in urls:
                if url not in known:
                    options += [option, public_url(url)]
        if "--extra-index-url" in options and not inventory.has_pip:
            options += ["--index-strategy", settings.index_strategy]
        return options


def _unverified(problem: Problem, why: str) -> Problem:
    return replace(problem, remedy=f"{problem.remedy}\nThis command is not verified{why}.")


def _pins(changes: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(f"{name}=={version}" for name, version in changes.items())


def _is_too_large(names: Collection[str]) -> bool:
    globs = load_knowledge().remedies.never_tried
    return any(fnmatchcase(name, glob) for name in names for glob in globs)


def _neighbours(changed: Prober, changes: Changes) -> list[str]:
    """What changes, and what requires it. Compiled packages break most easily, so they lead."""
    copies = []
    for copy in changed.inventory.current.values():
        required = {canonicalize_name(r.name) for r in changed.inventory.requirements_of(copy)}
        if copy.name in changes or not required.isdisjoint(changes):
            copies.append(copy)
    copies.sort(key=lambda copy: all(path.endswith(".py") for path in copy.code))
    return [copy.name for copy in copies]


def _still_lacks_the_name(problem: Problem, changed: Prober) -> bool:
    """An import does not show a name that fails only when it is called."""
    if not problem.missing:
        return False
    for dependent in dependents_in(changed.inventory):
        if dependent.copy.name == problem.culprit and problem.culprit not in problem.broken:
            lacking = {breakage.name for breakage in breakages_of(dependent, changed.inventory)}
            return problem.missing in lacking
    return False


def _widened(wish: Wish, outputs: list[str], changed: Prober) -> Wish | None:
    """The wish, with another version of each package that it has left broken."""
    more = {}
    for output in outputs:
        found = diagnose_in(changed.inventory, Log.of(output))
        copy = changed.inventory.current.get(found.project or "")
        is_free = copy and copy.name not in wish.names and copy.site != changed.overlay
        if copy and is_free and copy.is_from_an_index and copy.name not in ("jax", "jaxlib"):
            more[copy.name] = other_version(copy, found)
    if not more:
        return None
    return replace(wish, requirements=(*wish.requirements, *more.values()))


def _what_works(trial: _Trial) -> str:
    facts = []
    if trial.working:
        facts.append(f"{some(trial.working, most=6)} could be imported")
    if trial.passing:
        facts.append(f"{some(trial.passing)} passed")
    return ", and ".join(facts) or "nothing broke"
