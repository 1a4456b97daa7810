import os
import subprocess
from types import SimpleNamespace

import pytest

from jaxbuild.checking.runners import Wine
from jaxbuild.formats.catalog.loading import load_catalog
from jaxbuild.support.host import Host, Python
from tests.helpers.commands import Result
from tests.helpers.environments import installer_for


@pytest.fixture
def runner(fetcher):
    catalog, installer = load_catalog(), installer_for(fetcher)
    wine = Wine.find(catalog.recipes_for(catalog.platform("win-cpu"))[0], Host.current())
    interpreter = installer.conda_python(Python(3, 11), "win", "x86_64")
    env = wine.variables(installer)
    return SimpleNamespace(interpreter=interpreter, emulator=wine.command, env=env)


@pytest.fixture
def wine(runner, tmp_path):
    """Runs a Windows program in the test's folder."""

    def run(*command, env=None, stdin=b""):
        # Wine takes the encoding of file names from the locale.
        variables = {**os.environ, **runner.env, "LC_ALL": "C.UTF-8", **(env or {})}
        words = [*runner.emulator, *map(str, command)]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with subprocess.Popen(words, cwd=tmp_path, env=variables, **pipes) as process:
            try:
                output = output_of(process, stdin)
            finally:
                process.kill()
        out, err = ((text or b"").decode().replace("\r\n", "\n") for text in output)
        return Result(process.returncode, out, err)

    return run


def output_of(process, stdin):
    """Wine's services inherit the pipes, and hold them for as long as anyone uses the prefix."""
    for second in range(600):
        ended = process.poll() is not None
        try:
            return process.communicate(None if second else stdin, timeout=1)
        except subprocess.TimeoutExpired as so_far:
            if ended:
                return so_far.stdout, so_far.stderr
    pytest.fail(f"{process.args} did not end")
