"""`--platform auto`: the platform that suits this machine, and the newest release that it runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from packaging.version import Version

from jaxbuild.formats.catalog.auto_rules import PlatformRule, auto_rules
from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.catalog.promises import common_promises
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.formats.catalog.selection import Catalog, release_in
from jaxbuild.formats.request import Moving, Request, parse_release
from jaxbuild.making.planner import resolver_for
from jaxbuild.support.errors import JaxbuildError, MachineLacks
from jaxbuild.support.host import Host
from jaxbuild.support.progress import Progress
from jaxbuild.target.devices import seems_present
from jaxbuild.tools.context import Context
from jaxbuild.tools.hardware import Hardware

_FUTURE = Version("9999")
"""Stands for a nightly, and for the releases that are yet to come."""

SetFinder = Callable[[Platform, Callable[[Version], bool]], Version | None]
"""Gives the newest release that has a set on a platform, among those that a test accepts."""


@dataclass(frozen=True)
class Choice:
    platform: Platform
    release: Version | None
    """Given only if the machine cannot run the release that the platform would otherwise get."""
    explanation: str
    """One line: what was seen, and why this was chosen."""
    leaves_gpu_unused: bool = False

    def announce(self, progress: Progress) -> None:
        say = progress.warn if self.leaves_gpu_unused else progress.note
        say(self.explanation)


def choose_request(request: Request, catalog: Catalog, context: Context) -> Request:
    """`request` with the platform for this machine in place of its own. It says what it chose.

    It asks the indexes, so a platform that has no set for the release or the Python is passed
    over. The release is filled in if the machine cannot run the newest.
    """
    if request.prebuilt:
        catalog = _with_all_prebuilt(catalog)

    def find(platform: Platform, accepts: Callable[[Version], bool]) -> Version | None:
        asked = replace(request, platform=platform)
        resolver = resolver_for(asked, catalog, context.fetcher, context.cache, context.host)
        return resolver.newest(accepts)

    releases = [request.release] if request.release and request.release.strip() else []
    choice = choose(catalog, releases, prebuilt=request.prebuilt, find=find)
    choice.announce(context.progress)
    release = str(choice.release) if choice.release else request.release
    return replace(request, platform=choice.platform, release=release)


def choose(
    catalog: Catalog,
    releases: Sequence[str] = (),
    *,
    wheels: Mapping[str, Version] | None = None,
    prebuilt: bool = False,
    find: SetFinder | None = None,
) -> Choice:
    """The best platform that serves all of `releases`, or that `wheels` can belong to.

    Without `find` it goes by the recipes alone. Raises MachineLacks if no platform suits.
    """
    hardware = Hardware.current()
    candidates = _candidates(catalog, hardware, prebuilt)
    wanted = _as_versions(releases)
    if wheels:
        candidates, wanted = _narrowed_to(wheels, candidates)
    reasons = {each.platform: each.objection(wanted) for each in candidates}
    fitting = [each for each in candidates if not reasons[each.platform]]
    if prebuilt:
        fitting = [each for each in fitting if each.rule.prebuilt] or fitting
    if not fitting:
        raise _refusal(hardware, reasons)

    best, release = fitting[0], None
    if find and (len(fitting) > 1 or not wanted):
        best, release = _with_newest_set(fitting, find, reasons)
    if hardware.faults and best.is_cpu:
        raise hardware.faults[0]
    passed_over = {}
    for each in candidates[: candidates.index(best)]:
        passed_over[each.platform] = reasons[each.platform]
    is_unused = bool(hardware.accelerators) and best.is_cpu
    explanation = _explain(best, release, passed_over, limits=not wanted and not find)
    return Choice(best.platform, release, explanation, is_unused)


def hint_at_gpu(catalog: Catalog, release: str | None, progress: Progress) -> None:
    """For a command that took the CPU because no platform was named."""
    host = Host.current()
    for platform in _listed_platforms(catalog, host):
        device = catalog.recipes_for(platform)[0].checks.device
        if platform.accelerator == "cpu" or not device:
            continue
        if seems_present(device.model_dump(mode="json")):
            break
    else:
        return
    try:
        choice = choose(catalog, [release] if release else [])
    except JaxbuildError:
        return  # The CPU's set does not depend on that device.
    if choice.platform.accelerator != "cpu":
        progress.note(
            "No --platform was given, so this is for the CPU only. To use this machine's "
            f"{device.name}, add `--platform auto`, which chooses {choice.platform}."
        )
    elif choice.leaves_gpu_unused:
        progress.note(choice.explanation)


@dataclass(frozen=True)
class _Candidate:
    """A platform whose system, CPU and kind of device this machine has."""

    platform: Platform
    recipes: Sequence[Recipe]
    rule: PlatformRule
    hardware: Hardware
    allows_prebuilt: bool

    @property
    def landmarks(self) -> list[Version]:
        """A release from each stretch over which the recipes ask the same. The newest is last."""
        found = {_FUTURE}
        for recipe in self.recipes:
            ranges = [promise.versions for promise in recipe.promises.wheels.values()]
            for span in filter(None, (recipe.releases, *ranges)):
                for specifiers in span.alternatives:
                    found |= {Version(each.version.removesuffix(".*")) for each in specifiers}
        return [release for release in sorted(found) if self._recipe_for(release)]

    @property
    def is_cpu(self) -> bool:
        return self.platform.accelerator == "cpu"

    def runs(self, release: Version) -> bool:
        return not self.objection_to(release)

    def objection(self, wanted: Sequence[Version]) -> str:
        """Why the machine cannot run all of `wanted`, or any release if that is empty."""
        if wanted:
            return next(filter(None, map(self.objection_to, wanted)), "")
        objections = [self.objection_to(release) for release in self.landmarks]
        return objections[0] if objections and all(objections) else ""

    def objection_to(self, release: Version) -> str:
        recipe = self._recipe_for(release)
        if not recipe:
            return "no nightlies" if release == _FUTURE else f"no recipe for {release}"
        if not self.is_cpu:
            found = self.hardware.accelerator_for(self.recipes[0])
            assert found and recipe.checks.device
            unserved = self.gpus_without_code(release)
            if unserved and len(unserved) == len(found.gpus):
                return f"no code for {' or '.join(dict.fromkeys(unserved))}"
            installed = found.toolkit_version
            if installed and self.rule.toolkit and installed not in self.rule.toolkit:
                return f"not for the installed version, {installed}"
            driver = recipe.checks.device.driver
            if driver and found.rule and 0 < (found.driver_version or 0) < driver.least_version:
                return f"needs a driver for {found.rule.version_name(driver.least_version)}"
        allowed, glibc = self.rule.glibc or auto_rules().glibc, self.hardware.glibc
        if self.platform.os == "linux" and not (glibc and glibc in allowed):
            return f"needs glibc {allowed}"
        missing = _cpu_features(recipe, release) & self.hardware.cpu_lacks
        if missing:
            return f"needs {min(missing)}"
        if self.rule.prebuilt and not self.allows_prebuilt:
            return f"add --prebuilt to take a third party's build of {recipe.default_release}"
        return ""

    def _recipe_for(self, release: Version) -> Recipe | None:
        return next((recipe for recipe in self.recipes if release in recipe.releases), None)

    def gpus_without_code(self, release: Version) -> list[str]:
        """The architectures of those of the machine's GPUs that the release cannot use."""
        recipe = self._recipe_for(release)
        found = None if self.is_cpu else self.hardware.accelerator_for(self.recipes[0])
        codes = self._gpu_code(recipe, release) if recipe else []
        if not (recipe and found and codes):
            return []
        promises = recipe.promises.on_top_of(common_promises())
        return [gpu for _, gpu in found.gpus if not any(promises.runs_on(c, gpu) for c in codes)]

    def _gpu_code(self, recipe: Recipe, release: Version) -> list[str]:
        """A recipe that promises no GPU is taken to serve those of the platform's others."""
        for each in (recipe, *self.recipes):
            codes = [*self.rule.gpu_architectures]
            for promise in each.promises.wheels.values():
                if promise.versions is None or release in promise.versions:
                    codes += promise.gpu_architectures
            if not codes and each.source:
                codes += each.source.gpu_architectures
            if codes:
                return codes
        return []


def _cpu_features(recipe: Recipe, release: Version) -> set[str]:
    """Each promise names the only features that a wheel may need, so all of them limit it."""
    needed: set[str] = set()
    for name in recipe.wheels:
        promises = recipe.promises.made_of(name, release)
        limits = [set(each.cpu_features) for each in promises if each.cpu_features is not None]
        if limits:
            needed |= set.intersection(*limits)
    return needed


def _listed_platforms(catalog: Catalog, host: Host) -> list[Platform]:
    known = {platform.name: platform for platform in catalog.platforms}
    listed = [known[name] for name in auto_rules().platforms if name in known]
    return [
        each for each in listed if each.runs_natively_on(host) and each not in catalog.unfinished
    ]


def _candidates(catalog: Catalog, hardware: Hardware, prebuilt: bool) -> list[_Candidate]:
    """The best comes first."""
    for platform, error in catalog.unfinished.items():
        is_listed = platform is not None and platform.name in auto_rules().platforms
        if platform and is_listed and platform.runs_natively_on(hardware.host):
            raise error  # That may be the right one.
    found = []
    for platform in _listed_platforms(catalog, hardware.host):
        recipes = catalog.recipes_for(platform)
        if platform.accelerator == "cpu" or hardware.accelerator_for(recipes[0]):
            rule = auto_rules().platforms[platform.name]
            found.append(_Candidate(platform, recipes, rule, hardware, prebuilt))
    return found


def _as_versions(releases: Sequence[str]) -> list[Version]:
    parsed = [parse_release(text) for text in releases]
    named = [release for release in parsed if isinstance(release, Version)]
    return [*named, _FUTURE] if Moving.NIGHTLY in parsed else named


def _narrowed_to(
    wheels: Mapping[str, Version], candidates: Sequence[_Candidate]
) -> tuple[list[_Candidate], list[Version]]:
    """The candidates that account for most of the wheels, and the wheels' release."""

    def known(each: _Candidate) -> int:
        return max(len(recipe.wheels.keys() & wheels.keys()) for recipe in each.recipes)

    most = max(map(known, candidates), default=0)
    kept = [each for each in candidates if known(each) == most]
    release = release_in(wheels, kept[0].recipes[0]) if kept else None
    return kept, [release] if release else []


def _with_newest_set(
    fitting: Sequence[_Candidate], find: SetFinder, reasons: dict[Platform, str]
) -> tuple[_Candidate, Version | None]:
    """The first that has a set. If the machine holds it back, a later one may have a newer set.

    It adds to `reasons`. If none has a set, planning for the first will say why.
    """
    best, best_release = None, None
    for each in fitting:
        if best and each.is_cpu and not best.is_cpu:
            break
        usual = find(each.platform, lambda release: True)
        is_held_back = usual is not None and not each.runs(usual)
        release = find(each.platform, each.runs) if is_held_back else usual
        reasons[each.platform] = "no set for this release and Python"
        if usual and is_held_back:
            reasons[each.platform] = f"{usual} {each.objection_to(usual)}"
        if not release:
            continue
        if not best_release or release > best_release:
            best, best_release = each, release
            if not is_held_back:
                return each, None
        elif not is_held_back:
            break
    return best or fitting[0], best_release


def _with_all_prebuilt(catalog: Catalog) -> Catalog:
    for platform in catalog.platforms:
        rule = auto_rules().platforms.get(platform.name)
        if rule and rule.prebuilt:
            catalog = catalog.with_prebuilt(platform)
    return catalog


def _explain(
    best: _Candidate, release: Version | None, passed_over: Mapping[Platform, str], limits: bool
) -> str:
    hardware = best.hardware
    seen = str(hardware)
    if not hardware.accelerators and best.platform.os != "mac":
        seen += ", no GPU with a driver"
    text = f"Chose {best.platform} for this machine ({seen})."
    if passed_over:
        text += f" Passed over: {_grouped(passed_over)}."
    else:
        text += " It is the first choice for such a machine."
    too_new = [each for each in best.landmarks if not best.runs(each)]
    if release:
        too_new = [each for each in too_new if each > release]
        text += f" {release} is the newest release that it can run."
    if too_new and (release or limits) and not best.runs(best.landmarks[-1]):
        text += f" From {too_new[0]}, {best.platform} {best.objection_to(too_new[0])}."
    advice = [best.rule.note]
    unserved = best.gpus_without_code(release or best.landmarks[-1])
    if unserved and best.runs(release or best.landmarks[-1]):
        advice.append(f"It has no code for the {unserved[0]} GPU, so hide that one from JAX.")
    if best.is_cpu:
        for found in hardware.accelerators:
            advice.append(found.rule.elsewhere.get(hardware.host.os, "") if found.rule else "")
    return " ".join(filter(None, (text, *advice)))


def _grouped(reasons: Mapping[Platform, str]) -> str:
    by_reason: dict[str, list[str]] = {}
    for platform, reason in reasons.items():
        by_reason.setdefault(reason or "not prebuilt", []).append(platform.name)
    return "; ".join(f"{', '.join(names)} ({reason})" for reason, names in by_reason.items())


def _refusal(hardware: Hardware, reasons: Mapping[Platform, str]) -> MachineLacks:
    message = f"No platform suits this machine ({hardware})."
    advice = auto_rules().advice_for_unserved(hardware.name)
    if reasons and not advice:
        message += f" Passed over: {_grouped(reasons)}."
    usual = (
        "`jaxbuild list` shows each platform's releases. To build for another machine, name one."
    )
    return MachineLacks(message, advice or usual)
