"""Set-ups in which pip or uv works, so jaxbuild must."""

import base64
import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

import keyring
import pytest
from keyring.credentials import SimpleCredential

from jaxbuild.support.errors import BadInput
from jaxbuild.tools.download.settings import read_settings
from tests.conftest import NOWHERE
from tests.helpers.demo import PLATFORM, write
from tests.helpers.servers import Server
from tests.helpers.wheels import make_wheel

pytestmark = pytest.mark.slow

SERVE_WITH_TLS = """
import http.server, ssl, sys
server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain(*sys.argv[1:])
server.socket = tls.wrap_socket(server.socket, server_side=True)
print(server.server_port, flush=True)
server.serve_forever()
"""
STAND_IN_KEYRING = """#!/bin/sh
echo noise >&2
[ "$*" = "--mode=creds get {host} me" ] && printf 'me\\nhünter/2\\n'
"""
JSON = {"Content-Type": "application/vnd.pypi.simple.v1+json"}


@pytest.fixture
def other(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("other")) as server:
        yield server


def always(server, answer):
    """Make `answer` handle each request. Where it returns true, the server answers as usual."""

    def handle(handler):
        if answer(handler):
            body = server.body(handler.path)
            handler.answer(200 if body else 404, body or b"", {"Content-Type": "text/html"})

    server.faults = [handle] * 500


def with_a_dependency(demo):
    """A set whose smoke test makes uv read the indexes too."""
    make_wheel(demo.server.files, "helper", "1", {})
    requires = ["helper", "engine==1.0; extra == 'fast'"]
    files = {"demo/__init__.py": ""}
    make_wheel(demo.server.files, "demo", "1.0", files, requires=requires, extras=["fast"])
    demo.engine("1.0")
    write(demo.recipes / "probe.py", "import demo")
    demo.recipe('[checks.probes.own]\nscript = "probe.py"\nreports = []')


def checked(demo):
    """Build and smoke-test with no option that names an index."""
    result = demo.jaxbuild("wheel", "--platform", PLATFORM, "--recipes", demo.recipes, "--json")
    assert result.code == 0, result.out + result.err
    assert "with helper 1" in [check["detail"] for check in result.json["checks"]]
    return result


on_linux = pytest.mark.skipif(sys.platform != "linux", reason="the demo's platform is Linux")


@on_linux
@pytest.mark.parametrize(
    ("broken", "status"),
    [
        *(("PIP_EXTRA_INDEX_URL", status) for status in (401, 403, 500, None)),
        ("PIP_INDEX_URL", None),
    ],
)
def test_an_index_that_fails_is_skipped_with_a_warning(demo, other, monkeypatch, status, broken):
    with_a_dependency(demo)
    always(other, lambda handler: handler.answer(status))
    monkeypatch.setenv("PIP_RETRIES", "0")
    for name in ("PIP_EXTRA_INDEX_URL", "PIP_INDEX_URL"):
        monkeypatch.setenv(name, demo.server.index)
    monkeypatch.setenv(broken, other.index if status else NOWHERE)
    assert checked(demo).err.count("Continuing without it") == 1


@on_linux
def test_a_dead_index_that_only_the_installer_meets_is_skipped_too(demo, monkeypatch):
    with_a_dependency(demo)
    assert demo.build().code == 0
    monkeypatch.setenv("PIP_RETRIES", "0")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", NOWHERE)
    index = ("--index-url", demo.server.index)
    result = demo.jaxbuild("smoke", "out", "--recipes", demo.recipes, *index)
    assert (result.code, "Continuing without it" in result.err) == (0, True), result.err


def test_a_release_is_not_called_deleted_while_an_index_is_down(demo, monkeypatch):
    demo.release("1.0")
    monkeypatch.setenv("PIP_RETRIES", "0")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", NOWHERE)
    result = demo.plan("--jax", "7.0")
    assert (result.code, "deleted" in result.err) == (4, False), result.err


def test_a_failed_index_is_the_error_when_no_other_has_the_project(demo, monkeypatch):
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", NOWHERE)
    result = demo.plan()
    assert (result.code, NOWHERE in result.err) == (4, True)


@pytest.fixture
def only_uv(tmp_path, monkeypatch):
    monkeypatch.delenv("PIP_INDEX_URL")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    (tmp_path / "project/inner").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project/inner")


@pytest.mark.skipif(sys.platform == "win32", reason="uv's own folder is elsewhere there")
@pytest.mark.parametrize(
    ("where", "text"),
    [
        ("UV_INDEX_URL", "{}"),
        ("UV_DEFAULT_INDEX", "{}"),
        ("UV_DEFAULT_INDEX", "ours={}"),
        ("project/uv.toml", 'index-url = "{}"'),
        ("project/uv.toml", '[pip]\nindex-url = "{}"'),
        ("project/pyproject.toml", '[[tool.uv.index]]\nurl = "{}"\ndefault = true'),
        ("config/uv/uv.toml", '[[index]]\nurl = "{}"\ndefault = true'),
    ],
)
def test_uvs_index_is_used_unless_pip_names_one(only_uv, tmp_path, monkeypatch, where, text):
    text = text.format("https://uv.example/simple")
    write(tmp_path / where, text) if "/" in where else monkeypatch.setenv(where, text)
    write(Path("pyproject.toml"), "[project]\n")
    assert read_settings(os.environ).index_url == "https://uv.example/simple"
    assert read_settings({**os.environ, "PIP_INDEX_URL": NOWHERE}).index_url == NOWHERE


def test_uvs_other_indexes_links_and_credentials_are_used(only_uv, monkeypatch):
    indexes = """index = [
      {name = "our-feed", url = "https://a.example/"},
      {url = "https://torch.example/", explicit = true},
      {url = "wheels", format = "flat"},
    ]"""
    write(Path("../uv.toml"), indexes)
    monkeypatch.setenv("UV_EXTRA_INDEX_URL", "https://b.example/")
    monkeypatch.setenv("UV_INDEX_OUR_FEED_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_OUR_FEED_PASSWORD", "p/w")
    settings = read_settings(os.environ)
    assert settings.extra_index_urls == ("https://b.example/", "https://me:p%2Fw@a.example/")
    assert settings.find_links == (Path("../wheels").resolve().as_uri(),)
    assert read_settings({**os.environ, "UV_NO_CONFIG": "1"}).find_links == ()


def test_a_broken_uv_toml_is_named(only_uv):
    write(Path("uv.toml"), "index = 3")
    with pytest.raises(BadInput, match=r"uv\.toml"):
        read_settings(os.environ)


@on_linux
@pytest.mark.parametrize("provider", ["subprocess", "import", "auto"])
def test_a_keyring_gives_the_credentials(demo, tmp_path, monkeypatch, provider):
    with_a_dependency(demo)
    host = demo.server.url.removeprefix("http://")
    token = "Basic " + base64.b64encode("me:hünter/2".encode()).decode()
    always(demo.server, lambda h: h.headers["Authorization"] == token or h.answer(401))
    monkeypatch.setenv("PIP_KEYRING_PROVIDER", provider)
    if provider == "subprocess":
        script = STAND_IN_KEYRING.format(host=host)
        write(tmp_path / "bin/keyring", script).chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
        monkeypatch.setenv("PIP_INDEX_URL", f"http://me@{host}/simple/")
    else:
        stored = {demo.server.index: SimpleCredential("me", "hünter/2")}
        monkeypatch.setattr(keyring, "get_credential", lambda url, user: stored.get(url))
        monkeypatch.setattr(keyring, "get_password", lambda url, user: None)
        monkeypatch.setenv("PIP_INDEX_URL", demo.server.index)
    result = checked(demo)
    assert "nter" not in (result.out + result.err).replace("nterpreter", "")
    monkeypatch.setenv("PIP_KEYRING_PROVIDER", "disabled")
    assert "401" in demo.jaxbuild("wheel", "--platform", PLATFORM, "--recipes", demo.recipes).err


@pytest.mark.parametrize(
    "more",
    [
        dict.fromkeys(["requires-python", "yanked", "size", "core-metadata", "filename"]),
        {"upload-time": "", "size": "", "gpg-sig": None, "requires-python": ""},
    ],
)
def test_a_json_page_needs_only_what_pip_reads(fetcher, server, more):
    file = {"url": "a-1-py3-none-any.whl", "hashes": {"sha256": "a" * 64, "md5": None}} | more
    page = json.dumps({"files": [file, {"url": "a-2.tar.gz", "hashes": None}]}).encode()
    server.faults = [lambda handler: handler.answer(200, page, JSON)]
    wheel, _ = fetcher.indexes.files("a", [server.index])
    assert (wheel.sha256, wheel.yanked, wheel.requires_python) == ("a" * 64, None, None)


def list_with(server, kind, digest=None):
    for file in server.files.iterdir():
        found = digest or hashlib.new(kind, file.read_bytes()).hexdigest()
        link = f'<a href="/files/{file.name}#{kind}={found}">{file.name}</a>'
        write(server.root / "simple" / file.name.partition("-")[0] / "index.html", link)


def test_an_index_with_only_sha512_gives_the_same_set_and_then_serves_offline(demo, monkeypatch):
    demo.release("1.0")
    demo.patch()
    usual = demo.build("--json").json["wheels"]
    monkeypatch.setenv("JAXBUILD_CACHE", str(demo.cache / "new"))
    list_with(demo.server, "sha512")
    assert demo.build("--json").json["wheels"] == usual
    assert demo.build("--json", "--offline").json["wheels"] == usual


@pytest.mark.parametrize(
    ("kind", "digest", "words"), [("sha512", "0" * 128, "has the sha512"), ("md5", None, "sha256")]
)
def test_a_wrong_or_weak_hash_is_refused(demo, kind, digest, words):
    demo.release("1.0")
    list_with(demo.server, kind, digest)
    result = demo.build()
    assert (result.code, words in result.err) == (4, True), result.err


@on_linux
@pytest.mark.needs("openssl")
def test_the_systems_certificates_are_trusted(demo, tmp_path, monkeypatch):
    demo.release("1.0")
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    make = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
    make += ["-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key]
    subprocess.run(make, check=True, capture_output=True)
    list_with(demo.server, "sha256")
    for name in ("JAXBUILD_MIRRORS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    command = [sys.executable, "-c", SERVE_WITH_TLS, cert, key]
    with subprocess.Popen(command, cwd=demo.server.root, stdout=subprocess.PIPE) as process:
        try:
            index = f"https://127.0.0.1:{int(process.stdout.readline())}/simple/"
            assert "certificate" in demo.plan("--index-url", index).err
            monkeypatch.setenv("SSL_CERT_FILE", str(cert))  # This moves the system's store.
            assert demo.plan("--index-url", index).code == 0
        finally:
            process.kill()


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX users")
@pytest.mark.parametrize("home", ["closed", "missing"])
def test_a_user_with_no_usable_home_can_build(demo, tmp_path, monkeypatch, home):
    """The tests may run as root, whom nothing stops, so the system's answers are stand-ins."""
    demo.release("1.0")
    monkeypatch.delenv("PIP_CONFIG_FILE")
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    real = os.stat

    def stat(path, **options):
        if str(path).startswith("/closed/"):
            raise PermissionError(13, "Permission denied", str(path))
        return real(path, **options)

    if home == "closed":
        monkeypatch.setenv("HOME", "/closed")
        monkeypatch.setattr(os, "stat", stat)
    else:
        monkeypatch.delenv("HOME", raising=False)
        monkeypatch.setattr("pwd.getpwuid", lambda uid: {}[uid])
    result = demo.build()
    assert result.code == 0, result.err
    assert read_settings({}, find_links=["."]).find_links
    assert not (tmp_path / "~").exists()
    if home == "missing":
        monkeypatch.delenv("JAXBUILD_CACHE")
        monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
        assert "Set JAXBUILD_CACHE" in demo.build().err
