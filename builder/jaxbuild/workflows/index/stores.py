"""Where the index keeps its wheels. A key is `<release>/<file name>`."""

import json
import shutil
import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self
from urllib.parse import quote

from jaxbuild.support.errors import BadInput, DownloadFailed, MachineLacks
from jaxbuild.support.files import remove_with_empty_folders, replacing, sha256_of
from jaxbuild.support.urls import check_address, public_url
from jaxbuild.tools.processes import Finished, run
from jaxbuild.workflows.index.site import Site


class Store(Protocol):
    def url(self, key: str) -> str:
        """Absolute, or from the site's root. `+` is escaped: some hosts read it as a space."""

    def put(self, release: str, files: Sequence[Path]) -> None:
        """Store these, in place of any files of the same names."""

    def lacks(self, release: str, files: Sequence[Path]) -> list[Path]:
        """Those of the files whose stored copy is missing or damaged."""

    def delete(self, release: str, names: Collection[str]) -> None:
        """Delete those of the files that are there."""


@dataclass(frozen=True)
class FolderStore:
    folder: Path
    base_url: str

    @classmethod
    def inside(cls, site: Site) -> Self:
        return cls(site.root / "files", "files")

    @classmethod
    def served_at(cls, folder: Path, url: str) -> Self:
        if public_url(check_address(url, "--files-url", ("https", "http"), plain=True)) != url:
            raise BadInput(
                "--files-url must be a plain http or https URL, since every page will show it.",
                "Remove any credentials or query string. Users give their own credentials to pip.",
            )
        return cls(folder, url.rstrip("/"))

    def url(self, key: str) -> str:
        return f"{self.base_url}/{quote(key)}"

    def put(self, release: str, files: Sequence[Path]) -> None:
        for file in files:
            with replacing(self.folder / release / file.name) as temporary:
                shutil.copyfile(file, temporary)

    def lacks(self, release: str, files: Sequence[Path]) -> list[Path]:
        folder = self.folder / release
        return [file for file in files if not self._is_copy(folder / file.name, file)]

    def delete(self, release: str, names: Collection[str]) -> None:
        for name in names:
            remove_with_empty_folders(self.folder, f"{release}/{name}")

    def _is_copy(self, stored: Path, file: Path) -> bool:
        return stored.is_file() and sha256_of(stored) == sha256_of(file)


@dataclass(frozen=True)
class GithubStore:
    """One GitHub release for each of jax's, since a release holds at most 1,000 files."""

    repository: str
    environ: Mapping[str, str]

    def url(self, key: str) -> str:
        server = self.environ.get("GITHUB_SERVER_URL", "https://github.com")
        return f"{server}/{self.repository}/releases/download/{quote(_tag(key))}"

    def put(self, release: str, files: Sequence[Path]) -> None:
        tag = _tag(release)
        if self._assets(tag) is None:
            notes = "Files of the package index. Install them with the lines on its front page."
            self._run_or_fail("create", tag, "--prerelease", "--title", tag, "--notes", notes)
        for file in files:
            # By its bare name: gh reads `#` and glob characters in a path as its own syntax.
            self._run_or_fail("upload", tag, file.name, "--clobber", cwd=file.parent)
        lost = self.lacks(release, files)
        if lost:
            raise DownloadFailed(
                f"GitHub did not store {lost[0].name} whole and under that name in {tag}.",
                "Look at the release's files, then add the set again.",
            )

    def lacks(self, release: str, files: Sequence[Path]) -> list[Path]:
        stored = self._assets(_tag(release)) or {}
        return [file for file in files if not _is_asset_of(stored.get(file.name, {}), file)]

    def delete(self, release: str, names: Collection[str]) -> None:
        tag = _tag(release)
        stored = self._assets(tag)
        if stored is None:
            return
        if stored.keys() <= set(names):
            self._run_or_fail("delete", tag, "--yes", "--cleanup-tag")
            return
        for name in sorted(stored.keys() & set(names)):
            self._run_or_fail("delete-asset", tag, name, "--yes")

    def _assets(self, tag: str) -> dict[str, dict[str, object]] | None:
        """The release's files by name, or None if there is no such release."""
        lines: list[str] = []
        done = self._gh(("view", tag, "--json", "assets", "--jq", ".assets[]"), None, lines)
        if not done.ok and "release not found" in done.tail:
            return None
        _require_success(done, "view", tag)
        assets = [json.loads(line) for line in lines if line.startswith("{")]
        return {asset["name"]: asset for asset in assets}

    def _run_or_fail(self, *arguments: str, cwd: Path | None = None) -> None:
        verb, tag = arguments[:2]
        _require_success(self._gh(arguments, cwd, []), verb, tag)

    def _gh(self, arguments: Sequence[str], cwd: Path | None, lines: list[str]) -> Finished:
        program = shutil.which("gh", path=self.environ.get("PATH"))
        if not program:
            raise MachineLacks(
                "--github needs GitHub's command line, gh.", "Install it and run `gh auth login`."
            )
        return run(
            [program, "release", *arguments, "--repo", self.repository],
            cwd=cwd or Path(tempfile.gettempdir()),
            env=self.environ,
            on_line=lines.append,
        )


def _is_asset_of(asset: Mapping[str, object], file: Path) -> bool:
    if asset.get("size") != file.stat().st_size:
        return False
    # GitHub has no digest of older uploads.
    return not asset.get("digest") or asset["digest"] == f"sha256:{sha256_of(file)}"


def _tag(release: str) -> str:
    return f"wheels-{release}"


def _require_success(done: Finished, verb: str, tag: str) -> None:
    if not done.ok:
        raise DownloadFailed(
            f"`gh release {verb} {tag}` failed: {done.tail.strip()}",
            "Check that GH_TOKEN may write the repository's contents, then run it again.",
        )
