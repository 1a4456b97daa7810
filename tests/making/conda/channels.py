"""A stand-in for conda-forge on a loopback server, with packages that the tests make."""

import hashlib
import io
import json
import tarfile
import zipfile
from datetime import UTC, datetime
from pathlib import PurePosixPath

from rattler import Channel as Address

from jaxbuild.making.conda.bundle import zstd

CONDA_FORGE = Address("conda-forge").base_url
SITE = "lib/python3.11/site-packages"
FOR_PYTHON = ["python >=3.11,<3.12.0a0", "python_abi 3.11.* *_cp311"]


def tar_of(files, mode="w"):
    """A PurePosixPath in place of a file's content makes a link."""
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode=mode) as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, PurePosixPath):
                member.type, member.linkname, content = tarfile.SYMTYPE, str(content), b""
            data = content.encode() if isinstance(content, str) else content
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return stream.getvalue()


def conda_of(files):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("pkg-files.tar.zst", zstd.compress(tar_of(files)))
    return stream.getvalue()


def project_files(name, version, files):
    """What pip leaves in a package: there is no RECORD, and WHEEL has a tag that is not true."""
    info = f"{name}-{version}.dist-info"
    installed = {
        f"{info}/METADATA": f"Metadata-Version: 2.4\nName: {name}\nVersion: {version}\n\nAbout.\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: cp311-cp311-any\n",
        f"{info}/INSTALLER": "conda",
        f"{name}/__pycache__/__init__.cpython-311.pyc": "stale",
    }
    return {f"{SITE}/{path}": content for path, content in (installed | files).items()}


class Channel:
    def __init__(self, server, subdir):
        self.mirror = f"{CONDA_FORGE}={server.url}/channel/"
        self.subdir = subdir
        self.folder = server.root / "channel" / subdir
        self._listing = {"packages": {}, "packages.conda": {}}
        for folder in (self.folder, self.folder.with_name("noarch")):
            folder.mkdir(parents=True)
            (folder / "repodata.json").write_text(json.dumps(self._listing))

    def add(self, name, version, files, *, day="2025-01-01", ending=".conda", **fields):
        time = datetime.fromisoformat(day).replace(tzinfo=UTC).timestamp()
        index = {"name": name, "version": version, "build": "cpu_0", "build_number": 0}
        index |= {"subdir": self.subdir, "license": "MIT", "depends": []}
        index |= {"timestamp": int(time * 1000), **fields}
        usual = {
            "info/index.json": json.dumps(index),
            "info/licenses/LICENSE": f"The licence of {name}",
            "info/recipe/meta.yaml": f"source:\n  url: https://example.org/{name}.tar.gz\nbuild:\n",
        }
        files = {path: content for path, content in (usual | files).items() if content is not None}
        data = conda_of(files) if ending == ".conda" else tar_of(files, "w:bz2")
        return self.put(f"{name}-{version}-{index['build']}{ending}", data, index)

    def put(self, file, data, index):
        (self.folder / file).write_bytes(data)
        record = {**index, "sha256": hashlib.sha256(data).hexdigest(), "size": len(data)}
        self._listing["packages.conda" if file.endswith(".conda") else "packages"][file] = record
        (self.folder / "repodata.json").write_text(json.dumps(self._listing))
        return {"file": file, "sha256": record["sha256"]}
