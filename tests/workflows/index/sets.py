"""Small sets of real wheels with made-up reports, and a reader of the site's pages."""

import hashlib
import json
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

from pypi_simple import RepositoryPage

from tests.helpers.wheels import make_wheel

TAGS = {"linux": "manylinux_2_17_x86_64", "win": "win_amd64", "mac": "macosx_11_0_arm64"}
KERNELS = ("solve", "random", "tridiagonal")


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def make_set(
    parent,
    release="0.7.2",
    *,
    platform="linux-cpu",
    python="3.11",
    label="jb.1.p00000001",
    jaxlib_label=None,
    jaxlib_release=None,
    upstream=None,
    evidence="hardware",
    failed=False,
    content="",
    detail="made up for a test",
):
    """jax is patched; jaxlib is upstream's unless it has a label. `upstream` is a Server."""
    abi = "cp" + python.replace(".", "")
    folder = Path(parent, f"{platform}-{release}-{abi}-{label}-{jaxlib_label}")
    jaxlib_release = jaxlib_release or release
    system = TAGS[platform.split("-")[0]]
    if "aarch64" in platform:
        system = system.replace("x86_64", "aarch64")
    jax = make_wheel(
        folder,
        "jax",
        "+".join(filter(None, (release, label))),
        {"jax/__init__.py": content},
        requires=[f"jaxlib=={jaxlib_release}", "vendor-library; extra == 'vendor'"],
        extras=["cpu", "vendor"],
        requires_python=">=3.10",
    )
    jaxlib = make_wheel(
        folder,
        "jaxlib",
        "+".join(filter(None, (jaxlib_release, jaxlib_label))),
        {"jaxlib/__init__.py": ""},
        tag=f"{abi}-{abi}-{system}",
    )
    wheels = [wheel_record(jax), wheel_record(jaxlib, upstream)]
    checks = [
        {"name": name, "status": "passed", "evidence": evidence, "detail": detail}
        for name in ("record", *KERNELS)
    ]
    checks[-1]["status"] = status = "failed" if failed else "passed"
    report = {"schema": 1, "platform": platform, "jax": release, "python": python}
    report |= {"status": status, "evidence": evidence, "wheels": wheels, "checks": checks}
    (folder / ("failed-report.json" if failed else "report.json")).write_text(json.dumps(report))
    if failed:
        jax.unlink()
        jaxlib.unlink()
    return folder


def wheel_record(path, upstream=None, **more):
    name, version = path.name.split("-")[:2]
    record = {"name": name.replace("_", "-"), "version": version, "file": path.name}
    record |= {"sha256": sha256(path), **more}
    if "+jb" in version:
        return record | {"route": "repack", "patches": ["a-fix"]}
    if upstream:
        (upstream.files / path.name).write_bytes(path.read_bytes())
    url = upstream and f"{upstream.url}/files/{path.name}"
    source = {"file": path.name, "sha256": None, "url": url, "public": bool(upstream)}
    return record | {"route": "pin", "inputs": [source]}


def edit_report(folder, change):
    report = json.loads((folder / "report.json").read_text())
    change(report)
    (folder / "report.json").write_text(json.dumps(report))


def depend_on(folder, **versions):
    others = [
        {"name": name, "version": version, "file": f"{name}.whl", "sha256": None}
        for name, version in versions.items()
    ]
    edit_report(folder, lambda report: report.update(dependencies=others))
    return folder


def links_of(page):
    """By file name, as an independent client reads them."""
    parsed = RepositoryPage.from_html(page.read_bytes(), page.resolve().as_uri())
    return {link.text: link for link in parsed.links}


def dead_links(site):
    """Local links that lead nowhere, or to other bytes than they promise."""
    dead = []
    for page in site.glob("*/**/*.html"):
        for link in links_of(page).values():
            parts = urlsplit(link.url)
            if parts.scheme == "file":
                target = Path(url2pathname(parts.path))
                promised = unquote(parts.fragment).removeprefix("sha256=")
                metadata = link.attrs.get("data-core-metadata")
                if not (
                    (target.is_file() and sha256(target) == promised)
                    if promised
                    else (target / "index.html").is_file()
                ) or (metadata and not Path(f"{target}.metadata").is_file()):
                    dead.append(link.url)
    return dead


def files_of(folder):
    found = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}


def records_of(site):
    paths = sorted(site.glob("records/*/*.json"))
    return {f"{path.parent.name}/{path.stem}": json.loads(path.read_text()) for path in paths}
