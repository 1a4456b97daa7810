"""Downloads from Debian through this machine's own mirror, with apt state of our own."""

import os

import pytest

from jaxbuild.tools.processes import run

_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def private_apt(folder, kind, suite):
    """A function that runs apt-get in `folder`. `kind` is deb or deb-src. Nothing is installed."""
    for name in ("lists/partial", "cache/archives/partial", "none"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    (folder / "status").touch()

    def apt(*words):
        return run(["apt-get", *words], cwd=folder, env=os.environ, timeout=900).tail

    mirror = apt("indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()
    if not mirror:
        pytest.skip("apt knows no Debian mirror: this needs Debian, after `apt-get update`")
    (folder / "sources.list").write_text(f"{kind} [signed-by={_KEYRING}] {mirror[0]} {suite} main")
    places = {
        "Etc::sourcelist": "sources.list",
        "Etc::sourceparts": "none",
        "State::lists": "lists",
        "State::status": "status",
        "Cache": "cache",
    }
    private = [f"-oDir::{key}={folder / name}" for key, name in places.items()]
    updated = apt(*private, "update")
    return lambda *words: f"{updated}\n{apt(*private, *words)}"
