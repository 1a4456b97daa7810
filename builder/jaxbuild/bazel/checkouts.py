"""Getting a pinned source into a folder: an archive by its sha256, or a git commit."""

import os
import re
import shutil
from pathlib import Path
from urllib.parse import unquote, urlsplit

from jaxbuild.catalog.source import Origin
from jaxbuild.errors import BadInput, DownloadFailed, MachineLacks
from jaxbuild.fetching.artifacts import Artifact
from jaxbuild.fetching.cache import remove
from jaxbuild.fetching.fetcher import Fetcher
from jaxbuild.fetching.settings import Settings
from jaxbuild.support import processes
from jaxbuild.support.files import sha256_of
from jaxbuild.support.redaction import public_url

GET_GIT = "Install git (https://git-scm.com/downloads), and put it on PATH."
_NO_SINGLE_COMMITS = re.compile("dumb http transport|unadvertised object")
# The commit's own bytes, whatever its .gitattributes and the user's settings say.
_AS_COMMITTED = b"* -text -eol -filter -ident -export-ignore -export-subst -working-tree-encoding\n"
_REPOSITORY_VARIABLES = re.compile(
    "GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|NAMESPACE|OBJECT_DIRECTORY|DEFAULT_HASH)"
)


def artifact_of(name: str, origin: Origin) -> Artifact:
    """For a commit, only a name and an address: it has no sha256."""
    if origin.git:
        return Artifact(f"{name}@{origin.commit}", None, (origin.git,))
    last = unquote(urlsplit(origin.url or "").path.rpartition("/")[2])
    file = origin.file or re.sub(r"[^\w.+-]", "-", last).lstrip(".") or name
    return Artifact(file, origin.sha256, (origin.url,) if origin.url else ())


def fetch_origin(name: str, origin: Origin, fetcher: Fetcher) -> Path:
    """An archive of the source, in the cache."""
    if not (origin.git and origin.commit):
        return fetcher.fetch(artifact_of(name, origin))
    cache, file = fetcher.cache, "commit.tar.gz"
    with cache.lock(origin.commit):
        known = cache.recall("commits", origin.commit)
        if known and (archive := cache.find(known, file)):
            return archive
        title = f"Fetching {public_url(origin.git)} at {origin.commit[:12]}"
        with cache.scratch() as scratch, fetcher.progress.task(title):
            archive = _archive(origin.git, origin.commit, scratch, fetcher.settings)
            sha256 = sha256_of(archive)
            cache.remember("commits", origin.commit, sha256)
            return cache.store(archive, sha256, file)


def extract(archive: Path, folder: Path, strip_prefix: str = "") -> None:
    """Make `folder` hold what the archive's top folder does, and nothing else."""
    from jaxbuild.wheels.archives import unpack

    staging = folder.with_name("x")
    remove(staging)
    remove(folder)
    top = unpack(archive, staging)
    root = (staging / strip_prefix if strip_prefix else top).resolve()
    if not root.is_dir() or not root.is_relative_to(top.resolve()):
        raise BadInput(f"{archive.name} has no folder {strip_prefix}.", "Mend its strip_prefix.")
    root.rename(folder)
    remove(staging)


def _archive(url: str, commit: str, scratch: Path, settings: Settings) -> Path:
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
            f"Cannot fetch {subject}: {' '.join(finished.tail.split())[-400:]}",
            "Check the network and the commit. JAXBUILD_MIRRORS can name a mirror.",
        )
    return scratch / "s.tar.gz"


def _environment(url: str, repository: Path, settings: Settings) -> dict[str, str]:
    """Addresses may hold passwords, so they go here and not in a command line or a file."""
    wanted = {
        "remote.origin.url": url,
        "http.proxy": settings.proxy,
        "http.sslCAPath" if Path(settings.cert or "").is_dir() else "http.sslCAInfo": settings.cert,
        "http.lowSpeedLimit": "1",
        "http.lowSpeedTime": str(max(300, round(settings.timeout))),
    }
    env = {name: v for name, v in os.environ.items() if not _REPOSITORY_VARIABLES.fullmatch(name)}
    count = int(own) if (own := env.get("GIT_CONFIG_COUNT", "")).isdecimal() else 0
    for key, value in wanted.items():
        if value:
            env |= {f"GIT_CONFIG_KEY_{count}": key, f"GIT_CONFIG_VALUE_{count}": value}
            count += 1
    quiet = {"GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
    return env | quiet | {"GIT_CONFIG_COUNT": str(count), "GIT_DIR": str(repository)}
