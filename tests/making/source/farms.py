"""A remote cache of our own, and a real BuildGrid with one worker, both on loopback."""

import base64
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from jaxbuild.formats.wheel_set import EnvironmentSpec
from jaxbuild.support.host import Host
from jaxbuild.tools.venvs import InstallTarget, venv_python
from tests.helpers.debian import private_apt
from tests.helpers.environments import installer_for

_BUILDGRID = """\
server:
  - !channel {{address: "127.0.0.1:{port}", insecure-mode: true}}
authorization: {{method: none}}
monitoring: {{enabled: false}}
connections:
  - !sql-connection &sql {{connection-string: "{database}"}}
storages:
  - !disk-storage &cas {{path: "{folder}/cas"}}
caches:
  - !lru-action-cache &results {{storage: *cas, max-cached-refs: 4096, allow-updates: true}}
schedulers:
  - !sql-scheduler &scheduler {{sql: *sql, storage: *cas, action-cache: *results}}
instances:
  - name: ""
    services:
      - !action-cache {{cache: *results}}
      - !execution {{scheduler: *scheduler}}
      - !cas {{storage: *cas}}
      - !bytestream {{storage: *cas}}
thread-pool-size: 100
"""


@contextmanager
def http_cache(login):
    """Yields its port. It answers only to `login`, which is user:password."""
    stored = {}
    expected = f"Basic {base64.b64encode(login.encode()).decode()}"

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            allowed = self.headers.get("Authorization") == expected
            if allowed and self.command == "PUT":
                stored[self.path] = body
            answer = stored.get(self.path, b"") if allowed and self.command == "GET" else b""
            self.send_response(401 if not allowed else 200 if self.path in stored else 404)
            self.send_header("Content-Length", str(len(answer)))
            self.end_headers()
            self.wfile.write(answer)

        do_PUT = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@contextmanager
def buildgrid(folder, fetcher):
    """Yields its address."""
    packages = EnvironmentSpec(
        (), requires=("buildgrid==0.4.4", "psycopg2-binary", "psycopg[binary]")
    )
    target = InstallTarget(Path(sys.executable), Host.current().python)
    bgd = venv_python(installer_for(fetcher).environment(packages, target)).with_name("bgd")
    worker, runner = _buildbox(folder / "buildbox")
    port = _free_port()
    with ExitStack() as stack:
        database = stack.enter_context(_postgresql(folder))
        subprocess.run([bgd, "migrate", "apply", database], check=True, capture_output=True)
        config = folder / "buildgrid.yml"
        config.write_text(_BUILDGRID.format(port=port, database=database, folder=folder))
        stack.enter_context(_running([bgd, "server", "start", config], folder / "bgd.log", port))
        command = [worker, f"--remote=http://127.0.0.1:{port}", f"--buildbox-run={runner}"]
        command += ["--runner-arg=--disable-localcas", "--concurrent-jobs=2"]
        command += ["--platform", "OSFamily=linux", "--platform", "ISA=x86-64", "worker"]
        stack.enter_context(_running(command, folder / "worker.log"))
        yield f"grpc://127.0.0.1:{port}"


def _buildbox(folder):
    """Only Debian unstable has the worker, so it runs with that suite's own libraries."""
    apt = private_apt(folder, "deb", "unstable")
    said = apt("install", "--yes", "--download-only", "--no-install-recommends", "buildbox")
    for package in folder.glob("cache/archives/*.deb"):
        subprocess.run(["dpkg", "-x", package, folder / "root"], check=True)
    libraries = folder / "root/usr/lib/x86_64-linux-gnu"
    for name in ("buildbox-worker", "buildbox-run-hosttools"):
        program = folder / "root/usr/bin" / name
        assert program.is_file(), said
        loader = f"{libraries}/ld-linux-x86-64.so.2 --library-path {libraries}"
        (folder / name).write_text(f'#!/bin/sh\nexec {loader} {program} "$@"\n')
        (folder / name).chmod(0o755)
        yield folder / name


@contextmanager
def _postgresql(logs):
    programs = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if not programs:
        pytest.skip("BuildGrid needs Debian's postgresql package")
    port, user = _free_port(), "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as data:
        if user:
            shutil.chown(data, user)
        initdb = [programs, "--auth=trust", "--username=grid", "--no-sync", data]
        subprocess.run(initdb, check=True, capture_output=True, user=user, cwd="/")
        server = [programs.with_name("postgres"), "-D", data, "-k", data, "-F"]
        server += ["-h", "127.0.0.1", "-p", str(port)]
        with _running(server, logs / "postgresql.log", port, user=user):
            ready = [programs.with_name("pg_isready"), "-q", "-h", "127.0.0.1", "-p", str(port)]
            while subprocess.run(ready).returncode == 1:
                time.sleep(0.1)
            yield f"postgresql+psycopg2://grid@127.0.0.1:{port}/postgres"


@contextmanager
def _running(command, log, port=None, user=None):
    with log.open("wb") as stream:
        cwd = "/" if user else log.parent
        process = subprocess.Popen(command, stdout=stream, stderr=stream, cwd=cwd, user=user)
    try:
        while port and not _is_open(port):
            assert process.poll() is None, log.read_text()
            time.sleep(0.1)
        yield
    finally:
        process.terminate()
        try:
            process.wait(20)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _is_open(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0
