import base64
import json
import os

import pytest

from jaxbuild.support.urls import redact
from jaxbuild.tools.download.settings import read_settings
from tests.helpers.demo import write

MALFORMED = [
    "me:hunter2@127.0.0.1:9/simple",
    "http:/me:hunter2@127.0.0.1:9/simple",
    "http://me:/hunter2@127.0.0.1:9/simple",
    "http://me:a/hunter2@127.0.0.1:9/simple",
    "http://me:p@ss/hunter2@127.0.0.1:9/simple",
    "http://hunter2#x@127.0.0.1:9/simple",
    "http://me:hunter2@[x/simple",
]


def assert_refused(result):
    assert result.code == 2
    assert "not a valid URL" in result.err
    assert "hunter2" not in result.out + result.err


@pytest.mark.parametrize("address", MALFORMED)
def test_a_malformed_address_is_refused_and_its_password_is_not_shown(demo, address):
    # Offline, so that a login which is taken for a host is never looked up.
    assert_refused(demo.plan("--offline", "--index-url", address))
    assert_refused(demo.plan("--offline", "--jax", "nightly", "--nightly-index", address))
    demo.recipe(f'archives = ["{address}"]')
    assert_refused(demo.plan("--offline"))


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("PIP_EXTRA_INDEX_URL", "http://me:hunter2 x@127.0.0.1:9/"),
        ("PIP_EXTRA_INDEX_URL", "me:hunter2@127.0.0.1:9/"),
        ("PIP_PROXY", "http://me:hunter2/x@127.0.0.1:9"),
        ("JAXBUILD_MIRRORS", "http://=http://me:hunter2@[x/"),
        ("JAXBUILD_MIRRORS", "http://127.0.0.1:9/=me:hunter2@127.0.0.1:9/"),
        ("REQUESTS_CA_BUNDLE", "absent.pem"),
    ],
)
def test_a_wrong_setting_is_named_without_its_password(demo, monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    result = demo.plan("--offline")
    assert result.code == 2
    assert variable.removeprefix("PIP_").lower() in result.err.lower().replace("-", "_")
    assert "hunter2" not in result.out + result.err


@pytest.mark.parametrize(("password", "code"), [("hunter2/x", 4), ("hunter2€", 2)])
def test_a_proxy_login_that_cannot_be_used_is_not_shown(demo, monkeypatch, password, code):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", f"http://me:{password}@127.0.0.1:9")
    result = demo.plan()
    assert result.code == code
    assert "hunter2" not in result.out + result.err


@pytest.mark.parametrize("password", ["p@€ss", "p%40%E2%82%ACss"])
def test_an_indexs_password_may_hold_any_character(demo, password):
    demo.release("1.0")
    index = demo.server.index.replace("//", f"//me:{password}@", 1)
    assert demo.plan("--index-url", index).code == 0
    sent = {headers["Authorization"] for _, headers in demo.server.requests}
    assert sent == {"Basic " + base64.b64encode("me:p@€ss".encode()).decode()}


def test_an_at_sign_in_a_path_is_no_login():
    address = "http://me:secret@127.0.0.1:9/_packaging/feed@Local/pypi/simple/"
    assert read_settings({"PIP_CONFIG_FILE": os.devnull}, address).index_url == address


def test_a_proxy_with_a_login_needs_no_scheme(demo, monkeypatch):
    monkeypatch.setenv("PIP_PROXY", demo.server.url.replace("http://", "me:secret@"))
    demo.plan("--index-url", "http://127.0.0.1:9/")
    assert "Proxy-Authorization" in demo.server.requests[0][1]


def test_an_endless_timeout_is_a_long_one(demo, monkeypatch):
    demo.release("1.0")
    monkeypatch.setenv("PIP_TIMEOUT", "inf")
    monkeypatch.setenv("PIP_RETRIES", "inf")
    assert demo.plan().code == 0


def test_a_tilde_that_names_no_user_is_part_of_the_path(demo, monkeypatch):
    monkeypatch.setenv("JAXBUILD_CACHE", "~nobodys-cache")
    assert demo.plan("--find-links", "~nobodys-wheels").code == 2


def test_a_malformed_link_or_redirect_is_no_fault_of_ours(demo, tmp_path):
    write(tmp_path / "links/index.html", '<a href="http://[x/demo-1-py3-none-any.whl">demo</a>')
    assert demo.plan("--find-links", "links").code == 2
    demo.server.faults = [lambda handler: handler.answer(302, b"", {"Location": "http://[x"})]
    assert demo.plan().code == 4


@pytest.mark.parametrize("text", ["https://h.invalid/x?k=hunter2", "--remote_header=A=B hunter2"])
def test_json_stays_valid_when_a_secret_in_it_is_hidden(text):
    shown = json.loads(redact(json.dumps(f'It ran "{text}" twice.')))
    assert "hunter2" not in shown and shown.endswith('****" twice.')
