"""The sdist route, with a stand-in backend that takes only Python files, as setuptools does."""

import hashlib
import shutil
from pathlib import Path

from tests.helpers import wheels
from tests.helpers.demo import SOURCE
from tests.tools.patching.support import write_files, write_patch

BACKEND = """
from pathlib import Path
from wheels import make_wheel

def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    files = {path.as_posix(): path.read_bytes() for path in Path("demo").rglob("*.py")}
    return make_wheel(wheel_directory, "demo", "1.0", files, requires=["engine==1.0"]).name
"""
SDIST = {
    "demo/__init__.py": SOURCE,
    "PKG-INFO": "Name: demo\nRequires-Dist: engine==1.0\n",
    "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\n',
}


def test_a_file_that_a_patch_adds_to_a_package_reaches_the_wheel(demo, tmp_path):
    served = demo.server.files
    write_files(tmp_path / "demo-1.0", SDIST)
    shutil.make_archive(served / "demo-1.0", "gztar", tmp_path, "demo-1.0")
    demo.engine("1.0")
    modules = {"backend.py": BACKEND, "wheels.py": Path(wheels.__file__).read_bytes()}
    backend = wheels.make_wheel(served, "backend", "1", modules)
    sha256 = hashlib.sha256(backend.read_bytes()).hexdigest()
    demo.recipe(top=f'sdist_backend = [{{ file = "{backend.name}", sha256 = "{sha256}" }}]')
    added = dict.fromkeys(("demo/new.py", "demo/table.json", "tools/notes.txt"), "one")
    edit = {"kind": "add", "target": "demo", "files": added}
    write_patch(demo.patches / "table", [edit], {"one": "1\n"})
    record = demo.build("--json").json["wheels"][0]
    assert record["route"] == "sdist"
    members = wheels.members_of(Path("out", record["file"]))
    assert members.keys() & added == {"demo/new.py", "demo/table.json"}
