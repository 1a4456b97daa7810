import os
import subprocess

import pytest

from jaxbuild.smoke.runners import wine_runner
from jaxbuild.support.host import Python
from tests.support.commands import Result


@pytest.fixture
def runner(fetcher):
    return wine_runner(Python(3, 11), fetcher)


@pytest.fixture
def wine(runner, tmp_path):
    """Runs a Windows program in the test's folder."""

    def run(*command, env=None, stdin=b""):
        # Wine takes the encoding of file names from the locale.
        variables = {**os.environ, **runner.env, "LC_ALL": "C.UTF-8", **(env or {})}
        done = subprocess.run(
            [*runner.emulator, *map(str, command)],
            cwd=tmp_path,
            env=variables,
            input=stdin,
            capture_output=True,
            timeout=600,
        )
        out, err = (text.decode().replace("\r\n", "\n") for text in (done.stdout, done.stderr))
        return Result(done.returncode, out, err)

    return run
