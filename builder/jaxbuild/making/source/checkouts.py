"""Getting source into a folder: an archive by its sha256, a git commit, or a user's own tree."""

import os
import re
import shutil
import stat
from collections.abc import Collection, Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

from jaxbuild.formats.artifacts import Artifact
from jaxbuild.formats.catalog.source_table import Origin
from jaxbuild.formats.request import LocalTree
from jaxbuild.support.errors import BadInput, DownloadFailed, MachineLacks
from jaxbuild.support.files import remove, sha256_of
from jaxbuild.support.paths import rename
from jaxbuild.support.urls import public_url
from jaxbuild.tools import processes
from jaxbuild.tools.context import Context
from jaxbuild.tools.download.settings import Settings
from jaxbuild.tools.wheels.archives import unpack

GET_GIT = "Install git (https://git-scm.com/downloads), and put it on PATH."
_NO_SINGLE_COMMITS = re.compile("dumb http transport|unadvertised object")
# The commit's own bytes, whatever its .gitattributes and the user's settings say.
_AS_COMMITTED = b"* -text -eol -filter -ident -export-ignore -export-subst -working-tree-encoding\n"
_REPOSITORY_VARIABLES = re.compile(
    "GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|NAMESPACE|OBJECT_DIRECTORY|DEFAULT_HASH)"
)
WORKSPACE_FILES = ("WORKSPACE", "WORKSPACE.bazel", "MODULE.bazel")
_NOT_SOURCE = frozenset({".git", "__pycache__", ".jax_configure.bazelrc"})


def artifact_of(name: str, origin: Origin) -> Artifact:
    """For a commit, only a name and an address: it has no sha256."""
    if origin.git:
        return Artifact(f"{name}@{origin.commit}", None, (origin.git,))
    last = unquote(urlsplit(origin.url or "").path.rpartition("/")[2])
    file = origin.file or re.sub(r"[^\w.+-]", "-", last).lstrip(".") or name
    return Artifact(file, origin.sha256, (origin.url,) if origin.url else ())


def fetch_origin(name: str, origin: Origin, context: Context) -> Path:
    """An archive of the source, in the cache."""
    if not (origin.git and origin.commit):
        return context.fetcher.fetch(artifact_of(name, origin))
    cache, file = context.cache, "commit.tar.gz"
    with cache.lock(origin.commit):
        known = cache.recall("commits", origin.commit)
        archive = cache.find(known, file) if known else None
        if archive:
            return archive
        title = f"Fetching {public_url(origin.git)} at {origin.commit[:12]}"
        with cache.scratch() as scratch, context.progress.task(title):
            archive = _archive_commit(origin.git, origin.commit, scratch, context.settings)
            sha256 = sha256_of(archive)
            cache.remember("commits", origin.commit, sha256)
            return cache.store(archive, sha256, file)


def extract(archive: Path, folder: Path, strip_prefix: str = "") -> None:
    """Make `folder` hold what the archive's top folder does, and nothing else."""
    staging = folder.with_name("x")
    remove(staging)
    remove(folder)
    top = unpack(archive, staging)
    root = (staging / strip_prefix if strip_prefix else top).resolve()
    if not root.is_dir() or not root.is_relative_to(top.resolve()):
        raise BadInput(f"{archive.name} has no folder {strip_prefix}.", "Correct its strip_prefix.")
    rename(root, folder)
    remove(staging)


def _archive_commit(url: str, commit: str, scratch: Path, settings: Settings) -> Path:
    url = settings.mirrored(url)
    subject = f"commit {commit} of {public_url(url)}"
    if settings.offline and not url.startswith("file:"):
        raise DownloadFailed(
            f"The {subject} is not in the cache.", "Run the same command once without --offline."
        )
    program = shutil.which("git")
    if not program:
        raise MachineLacks(f"Fetching {subject} needs git.", GET_GIT)
    env = _environment(url, scratch, settings)

    def git(*arguments: str) -> processes.Finished:
        return processes.run([program, *arguments], cwd=scratch, env=env)

    git("init", "--quiet", "--bare", "--template=")
    (scratch / "info").mkdir(exist_ok=True)
    (scratch / "info" / "attributes").write_bytes(_AS_COMMITTED)
    # git hashes all that it receives, so what it then finds under this name is this commit.
    finished = git("fetch", "--quiet", "--no-tags", "--depth=1", "origin", commit)
    if not finished.ok and _NO_SINGLE_COMMITS.search(finished.tail):
        finished = git("fetch", "--quiet", "origin", "+refs/*:refs/all/*")
    if finished.ok:
        finished = git("archive", "-1", "--prefix=s/", "--output=s.tar.gz", f"{commit}^{{commit}}")
    if not finished.ok:
        raise DownloadFailed(
            f"Cannot fetch {subject}: {finished.last_words}",
            "Check the network and the commit. JAXBUILD_MIRRORS can name a mirror.",
        )
    return scratch / "s.tar.gz"


def _environment(url: str, repository: Path, settings: Settings) -> dict[str, str]:
    """Addresses may hold passwords, so they go here and not in a command line or a file."""
    certificates = "http.sslCAPath" if Path(settings.cert or "").is_dir() else "http.sslCAInfo"
    wanted = {
        "remote.origin.url": url,
        "http.proxy": settings.proxy,
        certificates: settings.cert,
        "http.lowSpeedLimit": "1",
        "http.lowSpeedTime": str(max(300, round(settings.timeout))),
    }
    env = {name: v for name, v in os.environ.items() if not _REPOSITORY_VARIABLES.fullmatch(name)}
    own_count = env.get("GIT_CONFIG_COUNT", "")
    count = int(own_count) if own_count.isdecimal() else 0
    for key, value in wanted.items():
        if value:
            env |= {f"GIT_CONFIG_KEY_{count}": key, f"GIT_CONFIG_VALUE_{count}": value}
            count += 1
    quiet = {"GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
    return env | quiet | {"GIT_CONFIG_COUNT": str(count), "GIT_DIR": str(repository)}


def read_local_tree(folder: Path, skipped: Collection[Path] = ()) -> LocalTree:
    root = folder.resolve()
    if not any((root / name).is_file() for name in WORKSPACE_FILES):
        raise BadInput(
            f"{folder} has no WORKSPACE or MODULE.bazel, so Bazel cannot build it.",
            "Give --source the top folder of a checkout.",
        )
    entries, left_out = [], []
    for path in _walk(root, {root / "dist", *skipped}):
        name = path.relative_to(root).as_posix()
        if not path.is_symlink() or Path(os.path.realpath(path)).is_relative_to(root):
            entries.append((name, _content(path)))
        elif not name.startswith("bazel-"):
            left_out.append(name)
    return LocalTree(root, tuple(sorted(entries)), tuple(left_out))


def copy_local_tree(tree: LocalTree, folder: Path) -> None:
    remove(folder)
    for name, content in tree.entries:
        source, copy = tree.root / name, folder / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        if content.startswith("-> "):
            copy.symlink_to(Path(content[3:]), target_is_directory=source.is_dir())
            continue
        shutil.copyfile(source, copy)
        copy.chmod(0o755 if content.endswith("x") else 0o644)
        if _content(copy) != content:
            raise BadInput(f"{source} changed while it was read.", "Run the command again.")


def _walk(folder: Path, skipped: Collection[Path]) -> Iterator[Path]:
    for path in folder.iterdir():
        if path.name in _NOT_SOURCE or path in skipped:
            continue
        if path.is_symlink() or path.is_file():
            yield path
        # Bazel's links to its output are junctions on Windows, which are not symlinks.
        elif path.is_dir() and path.resolve() == path and not _is_generated(path):
            yield from _walk(path, skipped)


def _is_generated(folder: Path) -> bool:
    """Whether it is a virtual environment, a cache, or a set that jaxbuild wrote."""
    if (folder / "pyvenv.cfg").is_file() or (folder / "CACHEDIR.TAG").is_file():
        return True
    return (folder / "report.json").is_file() and (folder / "constraints.txt").is_file()


def _content(path: Path) -> str:
    if path.is_symlink():
        return f"-> {Path(os.path.relpath(os.path.realpath(path), path.parent)).as_posix()}"
    executable = os.name != "nt" and path.stat().st_mode & stat.S_IXUSR
    sha256 = sha256_of(path)
    return f"{sha256}x" if executable else sha256
