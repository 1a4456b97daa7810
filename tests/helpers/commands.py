import json
import os
from dataclasses import dataclass

from jaxbuild.cli.main import run
from jaxbuild.tools.cache import Cache


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def current_cache():
    return Cache.locate(os.environ)


def run_jaxbuild(capsys, *arguments):
    capsys.readouterr()
    code = run([str(argument) for argument in arguments])
    return Result(int(code), *capsys.readouterr())
