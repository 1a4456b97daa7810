"""Lines of a bazelrc, credentials and mirrors."""

import netrc
import os
import re
import shlex

from hypothesis import given
from hypothesis import strategies as st

from jaxbuild.making.source import bazelrc

SHA256 = "ab" * 32


@given(st.text(""" \t"'\\#$%{}=aé"""))
def test_any_option_stays_one_word_of_a_bazelrc(value):
    assert shlex.split(bazelrc.line_for(f"--copt={value}"), comments=True) == [
        "build",
        f"--copt={value}",
    ]


def test_logins_join_the_users_own_and_last_only_for_the_build(tmp_path):
    own, ours = tmp_path / "own", tmp_path / "ours"
    own.write_text("machine other login a password b\ndefault login c password d\n")
    addresses = ["grpc://me:p%40ss@farm.invalid:1", "https://open.invalid"]

    with bazelrc.logged_in(addresses, ours, {"NETRC": str(own)}) as variables:
        hosts = netrc.netrc(variables["NETRC"]).hosts
        assert os.name == "nt" or ours.stat().st_mode & 0o077 == 0

    assert list(hosts) == ["other", "farm.invalid", "default"]
    assert hosts["farm.invalid"] == ("me", "", "p@ss")
    assert not ours.exists()


def test_each_of_bazels_downloads_goes_to_the_first_mirror_that_fits():
    mirrors = [
        ("https://a.invalid/x/", "http://me:pw@m.invalid/1/"),
        ("https://", "http://m.invalid/"),
    ]
    rules = [rule.split()[1:] for rule in bazelrc.mirror_rules(mirrors)]

    def rewritten(url):
        matches = ((re.fullmatch(pattern, url), target) for pattern, target in rules)
        return [target.replace("$1", match[1]) for match, target in matches if match]

    assert rewritten("a.invalid/x/f.zip") == ["http://m.invalid/1/f.zip"]
    assert rewritten("b.invalid/f.zip") == ["http://m.invalid/b.invalid/f.zip"]
