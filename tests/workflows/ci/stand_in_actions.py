"""A stand-in for GitHub Actions, which runs our workflow files on this machine.

Every `run` step runs as written, in bash, and each job starts in an empty folder. The actions are
played by the methods below, and every runner by this machine. To save time, jobs share jaxbuild's
download cache and one Python, so the step that installs jaxbuild runs only for the first.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from tests.workflows.index import stand_in_gh

ROOT = Path(__file__).parents[3]
CALLER, TOOL, TOOL_COMMIT = "caller/wheels", "owner/jaxbuild", "c" * 40
_TOKEN = re.compile(r"'(?:[^']|'')*'|\.[\w-]+|[A-Za-z_]\w*\(?|&&|\|\||!=|!")


class Context(dict):
    """What is absent is empty, at any depth."""

    def __getitem__(self, key):
        value = self.get(key, Context())
        value = dict(enumerate(value)) if key == "include" else value
        return Context(value) if isinstance(value, dict) else value


def evaluate(expression, context, workspace=None):
    def translate(match):
        token = match[0]
        if token.startswith("'"):
            return repr(token[1:-1].replace("''", "'"))
        if token.startswith("."):
            return f"[{token[1:]!r}]"
        operators = {"&&": " and ", "||": " or ", "!": " not ", "!=": "!="}
        return operators.get(token) or (token if token.endswith("(") else f"context[{token!r}]")

    names = {
        "context": Context(context),
        "cancelled": lambda: False,
        "format": str.format,
        "fromJSON": lambda text: Context(json.loads(text)),
        "toJSON": json.dumps,
        "hashFiles": lambda pattern: "found" * any(workspace.glob(pattern)),
    }
    return eval(f"({_TOKEN.sub(translate, expression)})", names)


def expand(value, context):
    if isinstance(value, dict):
        return {key: expand(item, context) for key, item in value.items()}

    def text(result):
        return json.dumps(result) if isinstance(result, bool) else str(result or "")

    if not isinstance(value, str):
        return text(value)
    return re.sub(r"(?s)\$\{\{(.*?)\}\}", lambda match: text(evaluate(match[1], context)), value)


def should_run(item, context, failed, workspace=None):
    condition = item.get("if", "'yes'").removeprefix("${{").removesuffix("}}")
    return (not failed or "cancelled()" in condition) and evaluate(condition, context, workspace)


def git(*arguments, cwd):
    who = ("-c", "user.name=test", "-c", "user.email=")
    subprocess.run(["git", *who, *map(str, arguments)], cwd=cwd, check=True, capture_output=True)


@dataclass
class Run:
    results: dict = field(default_factory=dict)
    artifacts: dict = field(default_factory=dict)
    attested: list = field(default_factory=list)
    summary: str = ""
    log: str = ""


class Hub:
    """A caller's repository, with its releases and its Pages on `server`."""

    def __init__(self, folder, server, files=()):
        self.folder = folder
        self.pages = server.root / "pages"
        self.releases = server.root / CALLER / "releases/download"
        self.remote = folder / "remote.git"
        self.installed = False
        self.env = {
            "GITHUB_REPOSITORY": CALLER,
            "GITHUB_SERVER_URL": server.url,
            "STAND_IN_GH": str(server.root),
        }
        self.path = [stand_in_gh.install(folder / "bin"), folder / "python/bin"]
        # A step must not change this machine's settings.
        (folder / "bin/sudo").write_text('#!/bin/sh\necho "stand-in for: sudo $*"\n')
        (folder / "bin/sudo").chmod(0o755)
        self.clone = folder / "clone"
        git("init", "--bare", "--initial-branch=main", self.remote, cwd=folder)
        git("clone", self.remote, self.clone, cwd=folder)
        for name, source in dict(files).items():
            shutil.copytree(source, self.clone / name)
        git("add", "--all", cwd=self.clone)
        git("commit", "--allow-empty", "--message", "Start", cwd=self.clone)
        git("push", "origin", "HEAD:main", cwd=self.clone)

    def start_the_index(self):
        """As docs/workflows.md says."""
        git("switch", "--orphan", "jaxbuild-index", cwd=self.clone)
        git("commit", "--allow-empty", "--message", "Start the index", cwd=self.clone)
        git("push", "origin", "jaxbuild-index", cwd=self.clone)

    def call(self, workflow, **inputs):
        self.run = Run()
        self._workflow(ROOT / ".github/workflows" / workflow, inputs)
        return self.run

    def _workflow(self, path, inputs):
        workflow = yaml.safe_load(path.read_text())
        declared = workflow[True]["workflow_call"]["inputs"]  # YAML reads the key `on` as True.
        assert inputs.keys() <= declared.keys()
        defaults = {name: spec["default"] for name, spec in declared.items() if "default" in spec}
        context = {
            "inputs": defaults | inputs,
            "github": {"token": "stand-in", "run_id": id(self.run), "run_attempt": 1},
            "job": {"workflow_repository": TOOL, "workflow_sha": TOOL_COMMIT},
            "needs": {},
        }
        for name, job in workflow["jobs"].items():
            blocked = "needs" in job and context["needs"][job["needs"]]["result"] != "success"
            if not should_run(job, context, blocked):
                outcome = {"result": "skipped"}
            elif "uses" in job:
                outcome = self._workflow(ROOT / job["uses"], expand(job["with"], context))
            else:
                outcome = self._matrix(name, job, workflow.get("env", {}), context)
            context["needs"][name] = outcome
        return _together(context["needs"].values())

    def _matrix(self, name, job, env, context):
        if "strategy" not in job:
            return self._job(name, job, env, context)
        assert job["strategy"]["fail-fast"] is False
        entries = evaluate(job["strategy"]["matrix"][3:-2], context).get("include")
        assert entries, "GitHub refuses an empty matrix"
        return _together([self._job(e["name"], job, env, context | {"matrix": e}) for e in entries])

    def _job(self, name, job, env, context):
        machine = Path(tempfile.mkdtemp(dir=self.folder))
        self.workspace, self.temp = machine / "work space", machine / "temp"
        self.workspace.mkdir()
        self.temp.mkdir()
        runner = {"temp": str(self.temp), "os": "Linux", "environment": "github-hosted"}
        context = context | {"runner": runner, "steps": {}}
        self.permissions = job["permissions"]
        self.run.log += f"\n=== {name}\n"
        failed = self._steps(job["steps"], env | job.get("env", {}), context)
        if (self.temp / "summary").exists():
            self.run.summary += (self.temp / "summary").read_text()
        shutil.rmtree(machine)
        self.run.results[name] = result = "failure" if failed else "success"
        return {"result": result, "outputs": expand(job.get("outputs", {}), context)}

    def _steps(self, steps, env, context):
        failed = False
        for step in steps:
            outcome, outputs = "skipped", {}
            if should_run(step, context, failed, self.workspace):
                try:
                    outcome, outputs = "success", self._step(step, env, context) or {}
                except (subprocess.CalledProcessError, FileNotFoundError) as error:
                    self.run.log += f"{step.get('name') or step.get('uses')} failed: {error}\n"
                    outcome, failed = "failure", failed or not step.get("continue-on-error")
            context["steps"][step.get("id")] = {"outcome": outcome, "outputs": outputs}
        return failed

    def _step(self, step, env, context):
        if "run" in step:
            assert "${{" not in step["run"]
            assert step.get("shell", "bash") == "bash"
            cwd = self.workspace / expand(step.get("working-directory", ""), context)
            return self._bash(step["run"], cwd, expand(env | step.get("env", {}), context))
        if step["uses"].startswith("./"):
            return self._composite(self.workspace / step["uses"], context)
        action = re.sub(r"\W", "_", step["uses"].split("@")[0].removeprefix("actions/"))
        options = expand(step.get("with", {}), context)
        return getattr(self, action)(**{key.replace("-", "_"): v for key, v in options.items()})

    def _bash(self, script, cwd, env):
        output = self.temp / "output"
        output.write_text("")
        env = {**os.environ, **self.env, **env, "RUNNER_TEMP": str(self.temp)}
        env |= {"GITHUB_OUTPUT": str(output), "GITHUB_STEP_SUMMARY": str(self.temp / "summary")}
        env["PATH"] = os.pathsep.join([*map(str, self.path), env["PATH"]])
        assert "GH_TOKEN" not in env or self.permissions["contents"] == "write"
        command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", script]
        done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
        self.run.log += done.stdout + done.stderr
        done.check_returncode()
        return dict(line.split("=", 1) for line in output.read_text().splitlines())

    def _composite(self, folder, context):
        steps = yaml.safe_load((folder / "action.yml").read_text())["runs"]["steps"]
        # The dependencies are the tests' own. pip reads this 0 as "do not isolate".
        offline = {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0"}
        inner = context | {"github": {"action_path": str(folder)}, "steps": {}}
        assert not self._steps(() if self.installed else steps, offline, inner), self.run.log
        assert (self.folder / "python/bin/jaxbuild").is_file()
        self.installed = True

    def setup_python(self, python_version):
        python = self.folder / "python"
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", python], check=True)
        (packages,) = python.glob("lib/*/site-packages")
        (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    def checkout(self, persist_credentials, repository=CALLER, ref="main", path=""):
        target = self.workspace / path
        if repository == CALLER:
            git("clone", "--depth=1", "--branch", ref, self.remote.as_uri(), target, cwd=self.temp)
            if persist_credentials != "true" or self.permissions["contents"] != "write":
                git("remote", "set-url", "--push", "origin", "not-allowed", cwd=target)
            return
        assert (repository, ref) == (TOOL, TOOL_COMMIT)
        for name in (".github", *(() if self.installed else ("builder", "recipes", "patches"))):
            shutil.copytree(ROOT / name, target / name)
        for name in ("pyproject.toml", "README.md", "LICENSE"):
            shutil.copy(ROOT / name, target)

    def upload_artifact(self, name, path, overwrite, compression_level=None):
        source, kept = self.workspace / path, Path(tempfile.mkdtemp(dir=self.folder))
        if source.is_dir():
            shutil.copytree(source, kept, dirs_exist_ok=True)
        else:
            shutil.copy(source, kept)
        self.run.artifacts[name] = kept

    def download_artifact(self, pattern, path, merge_multiple):
        for name, kept in self.run.artifacts.items():
            if Path(name).match(pattern):
                shutil.copytree(kept, self.workspace / path, dirs_exist_ok=True)

    def attest_build_provenance(self, subject_path):
        assert self.permissions["attestations"] == self.permissions["id-token"] == "write"
        self.run.attested += sorted(path.name for path in self.workspace.glob(subject_path))

    def upload_pages_artifact(self, name, path):
        kept = Path(tempfile.mkdtemp(dir=self.folder), "site")
        shutil.copytree(self.workspace / path, kept, ignore=shutil.ignore_patterns(".*"))
        self.run.artifacts[name] = kept

    def deploy_pages(self, artifact_name):
        assert self.permissions["pages"] == self.permissions["id-token"] == "write"
        shutil.rmtree(self.pages, ignore_errors=True)
        shutil.copytree(self.run.artifacts[artifact_name], self.pages)


def _together(outcomes):
    failed = any(outcome["result"] == "failure" for outcome in outcomes)
    return {"result": "failure" if failed else "success"}
