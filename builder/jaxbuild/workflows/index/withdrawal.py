"""Taking sets off offer: yanking one, and pruning old nightlies."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from fnmatch import fnmatchcase

from jaxbuild.formats.index_records import SetSummary, version_of
from jaxbuild.support.errors import BadInput
from jaxbuild.support.text import suggest
from jaxbuild.workflows.index.admission import held_back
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
        for pattern in patterns:
            if not any(fnmatchcase(name, pattern) for name in names):
                raise BadInput(f"No published set is named '{pattern}'.", suggest(pattern, names))
        chosen = [name for name in names if any(fnmatchcase(name, p) for p in patterns)]
        for entry in (entries[name] for name in chosen if reason is None):
            ledger = site.ledger(entry, (file.sha256 for file in entry.files))
            if failures := ledger.read():
                raise held_back(failures, ledger.path, "SET_DIR")
        for name in chosen:
            site.save(site.record(name).model_copy(update={"yanked": reason}))
            entries[name] = site.record(name)
        site.write_pages(entries.values())
    return chosen


def prune(site: Site, store: Store, keep: int, grace: timedelta, now: datetime) -> Pruned:
    """The reverse of adding: pages first, then files, then records.

    Files stay for `grace` after their links have gone, for readers of a cached or deployed page.
    """
    with site.locked():
        entries = site.entries()
        old = _beyond_the_last(keep, [e for e in entries.values() if not e.pruned])
        for name, entry in entries.items():
            if entry.pruned or name in old:
                _require_in(store, entry)
        for name in old:
            entries[name] = record = site.record(name).model_copy(update={"pruned": now})
            site.save(record)
        site.write_pages(entries.values())
        due = {n: e for n, e in entries.items() if e.pruned and e.pruned + grace <= now}
        unused = _keys(due.values()) - _keys(e for n, e in entries.items() if n not in due)
        _delete(store, unused)
        for name in due:
            site.forget(name)
    return Pruned(old, sorted(unused))


def _beyond_the_last(keep: int, entries: Iterable[SetSummary]) -> list[str]:
    """Failed and yanked nights do not count against good ones, so a bad week empties nothing."""
    platforms = defaultdict(list)
    for entry in entries:
        if entry.is_nightly:
            platforms[entry.platform].append(entry)
    old = []
    for nightlies in platforms.values():
        kept = _newest(keep, nightlies) | _newest(keep, (e for e in nightlies if e.on_offer))
        old += [entry.name for entry in nightlies if entry.release not in kept]
    return old


def _newest(count: int, entries: Iterable[SetSummary]) -> set[str]:
    return set(sorted({entry.release for entry in entries}, key=version_of, reverse=True)[:count])


def _keys(entries: Iterable[SetSummary]) -> set[str]:
    return {file.stored_as for entry in entries for file in entry.files if file.stored_as}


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
