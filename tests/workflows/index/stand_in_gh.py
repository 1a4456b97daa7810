"""A stand-in for `gh release`, which keeps releases in the folder $STAND_IN_GH.

Laid out as GitHub serves them, so that a loopback server can play its part. It takes only the
flags that the real gh has. With $STAND_IN_GH_RENAMES it stores `+` as `.`, as GitHub does for a
client that does not escape it.
"""

import argparse
import hashlib
import json
import os
import shutil
import sys
from pathlib import Path


def install(folder):
    """Put a `gh` in `folder`, for PATH."""
    folder.mkdir(parents=True, exist_ok=True)
    if os.name == "nt":
        (folder / "gh.bat").write_text(f'@"{sys.executable}" "{__file__}" %*\n')
    else:
        (folder / "gh").write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "{__file__}" "$@"\n')
        (folder / "gh").chmod(0o755)
    return folder


def parse():
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("group", choices=["release"])
    verbs = parser.add_subparsers(dest="verb", required=True)
    for verb, values, flags in (
        ("view", ["--json", "--jq"], []),
        ("create", ["--title", "--notes"], ["--prerelease"]),
        ("upload", ["file"], ["--clobber"]),
        ("delete", [], ["--yes", "--cleanup-tag"]),
        ("delete-asset", ["file"], ["--yes"]),
    ):
        command = verbs.add_parser(verb, allow_abbrev=False)
        for name in ("tag", "--repo", *values):
            command.add_argument(name)
        for name in flags:
            command.add_argument(name, action="store_true")
    return parser.parse_args()


def main():
    asked = parse()
    if not os.environ.get("GH_TOKEN"):
        sys.exit("HTTP 401: Bad credentials")
    release = Path(os.environ["STAND_IN_GH"], asked.repo, "releases", "download", asked.tag)
    if asked.verb == "create":
        release.mkdir(parents=True)
    elif not release.is_dir():
        sys.exit("release not found")
    elif asked.verb == "view":
        for file in release.iterdir():
            digest = f"sha256:{hashlib.sha256(file.read_bytes()).hexdigest()}"
            print(json.dumps({"name": file.name, "size": file.stat().st_size, "digest": digest}))
    elif asked.verb == "upload":
        name = asked.file.replace("+", ".") if os.environ.get("STAND_IN_GH_RENAMES") else asked.file
        shutil.copyfile(asked.file, release / name)
    elif asked.verb == "delete":
        shutil.rmtree(release)
    else:
        (release / asked.file).unlink()


if __name__ == "__main__":
    main()
