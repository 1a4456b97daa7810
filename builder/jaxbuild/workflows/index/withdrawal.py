"""Taking sets off offer: yanking one, and pruning old nightlies."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from fnmatch import fnmatchcase

from jaxbuild.formats.index_records import SetSummary, version_of
from jaxbuild.support.errors import BadInput
from jaxbuild.support.wording import suggest
from jaxbuild.workflows.index.admission import failed_wheels_error
from jaxbuild.workflows.index.site import Site
from jaxbuild.workflows.index.stores import Store


@dataclass(frozen=True)
class Pruned:
    sets: list[str]
    files: list[str]


def yank(site: Site, patterns: Sequence[str], reason: str | None) -> list[str]:
    """Yank the sets whose names match, or with no reason, offer them again."""
    with site.locked():
        entries = site.entries()
        names = [name for name, entry in entries.items() if entry.files and not entry.pruned]
        chosen = _matching(names, patterns)
        if reason is None:
            for name in chosen:
                _refuse_if_failed(site, entries[name])
        for name in chosen:
            site.save(site.record(name).model_copy(update={"yanked": reason}))
            entries[name] = site.record(name)
        site.write_pages(entries.values())
    return chosen


def _matching(names: Sequence[str], patterns: Sequence[str]) -> list[str]:
    matched = set()
    for pattern in patterns:
        matches = [name for name in names if fnmatchcase(name, pattern)]
        if not matches:
            raise BadInput(f"No published set is named '{pattern}'.", suggest(pattern, names))
        matched.update(matches)
    return [name for name in names if name in matched]


def _refuse_if_failed(site: Site, entry: SetSummary) -> None:
    ledger = site.ledger(entry, [file.sha256 for file in entry.files])
    failures = ledger.read()
    if failures:
        raise failed_wheels_error(failures, ledger.path, "SET_DIR")


def prune(site: Site, store: Store, keep: int, grace: timedelta, now: datetime) -> Pruned:
    """The reverse of adding: pages first, then files, then records.

    Files stay for `grace` after their links have gone, for readers of a cached or deployed page.
    """
    with site.locked():
        entries = site.entries()
        shown = [entry for entry in entries.values() if not entry.pruned]
        old = _old_nightlies(keep, shown)
        for name, entry in entries.items():
            if entry.pruned or name in old:
                _require_in(store, entry)
        for name in old:
            record = site.record(name).model_copy(update={"pruned": now})
            site.save(record)
            entries[name] = record
        site.write_pages(entries.values())
        due, staying = [], []
        for entry in entries.values():
            if entry.pruned and entry.pruned + grace <= now:
                due.append(entry)
            else:
                staying.append(entry)
        unused = _stored_keys(due) - _stored_keys(staying)
        _delete(store, unused)
        for entry in due:
            site.forget(entry.name)
    return Pruned(old, sorted(unused))


def _old_nightlies(keep: int, entries: Iterable[SetSummary]) -> list[str]:
    """Failed and yanked nights do not count against good ones, so a bad week empties nothing."""
    platforms = defaultdict(list)
    for entry in entries:
        if entry.is_nightly:
            platforms[entry.platform].append(entry)
    old = []
    for nightlies in platforms.values():
        good = [entry for entry in nightlies if entry.on_offer]
        kept = _newest_releases(keep, nightlies) | _newest_releases(keep, good)
        old += [entry.name for entry in nightlies if entry.release not in kept]
    return old


def _newest_releases(count: int, entries: Iterable[SetSummary]) -> set[str]:
    releases = {entry.release for entry in entries}
    newest_first = sorted(releases, key=version_of, reverse=True)
    return set(newest_first[:count])


def _stored_keys(entries: Iterable[SetSummary]) -> set[str]:
    keys = set()
    for entry in entries:
        for file in entry.files:
            if file.stored_as:
                keys.add(file.stored_as)
    return keys


def _require_in(store: Store, entry: SetSummary) -> None:
    for file in entry.files:
        if file.stored_as and store.url(file.stored_as) != file.url:
            raise BadInput(
                f"{entry.name} keeps its files elsewhere: {file.url}.",
                "Give the same --github, or --files-dir and --files-url, as `index add` had.",
            )


def _delete(store: Store, keys: Collection[str]) -> None:
    releases: dict[str, list[str]] = defaultdict(list)
    for key in sorted(keys):
        release, _, name = key.partition("/")
        releases[release] += [name, f"{name}.metadata"]
    for release, names in releases.items():
        store.delete(release, names)
