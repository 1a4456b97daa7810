import pytest

from tests.workflows.index.sets import make_set


@pytest.fixture
def verify(add, jaxbuild, site, server, tmp_path):
    add(make_set(tmp_path, upstream=server))
    return lambda *options: jaxbuild("index", "verify", site, *options)


def flip_a_bit(path):
    data = path.read_bytes()
    path.write_bytes(bytes([data[0] ^ 1]) + data[1:])


def test_a_sound_site_passes_also_with_windows_line_endings(verify, site):
    for page in site.rglob("*.html"):
        page.write_bytes(page.read_bytes().replace(b"\n", b"\r\n"))
    result = verify()
    assert (result.code, result.out) == (0, "Pages: 5. Files: 3. Problems: 0.\n")


@pytest.mark.parametrize("pattern", ["files/*/*.whl", "files/*/*.metadata", "*/simple/jax/*"])
@pytest.mark.parametrize("damage", [flip_a_bit, lambda path: path.unlink()])
def test_each_damaged_or_missing_file_is_named(verify, site, pattern, damage):
    (path,) = site.glob(pattern)
    damage(path)
    result = verify("--json")
    (problem,) = result.json["problems"]
    assert (result.code, path.relative_to(site).as_posix() in problem["detail"]) == (1, True)


def test_refresh_mends_the_pages(verify, jaxbuild, site):
    (site / "linux-cpu/links.html").write_text("edited")
    (site / "linux-cpu/simple/gone").mkdir()
    (site / "linux-cpu/simple/gone/index.html").touch()
    assert len(verify("--json").json["problems"]) == 2
    jaxbuild("index", "refresh", site)
    assert verify().code == 0


def test_a_linked_file_is_checked_as_far_as_asked(verify, jaxbuild, site, server):
    (linked,) = server.files.iterdir()
    flip_a_bit(linked)
    assert [verify().code, verify("--quick").code] == [1, 0]
    linked.write_bytes(b"short")
    assert "has 5 bytes" in verify("--quick").out
    linked.unlink()
    assert "404" in verify("--quick").out
    assert "not checked: 1" in verify("--offline").out
    jaxbuild("index", "yank", site, "*", "--reason", "upstream deleted jaxlib")
    assert verify().code == 0
