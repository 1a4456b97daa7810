import pytest

from tests.workflows.index.sets import edit_report, make_set

pytestmark = pytest.mark.needs("chromium", "chromedriver")

MARKUP = "</script><img src=x onerror=alert(1)> & $style"

# The least contrast between any text and what lies behind it, as WCAG defines it.
LEAST_CONTRAST = """
const luminance = (colour) => colour.match(/[\\d.]+/g).slice(0, 3)
  .map((c) => c / 255).map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4))
  .reduce((sum, c, i) => sum + c * [0.2126, 0.7152, 0.0722][i], 0.05);
const behind = (node) => {
  const colour = getComputedStyle(node).backgroundColor;
  return colour.startsWith("rgba") ? behind(node.parentElement) : colour;
};
const ratios = [...document.querySelectorAll("body *")].filter((node) => node.innerText?.trim())
  .map((node) => luminance(getComputedStyle(node).color) / luminance(behind(node)));
return [Math.min(...ratios.map((r) => Math.max(r, 1 / r))), luminance(behind(document.body))];
"""


@pytest.fixture
def site(server):
    return server.root / "site"


@pytest.fixture
def url(add, server, tmp_path):
    folders = [
        make_set(tmp_path, upstream=server),
        make_set(tmp_path, python="3.9", upstream=server, evidence="compiled"),
        make_set(tmp_path, "0.10.0", upstream=server),
        make_set(tmp_path, platform="win-cpu", evidence="emulated", detail=MARKUP),
        *(make_set(tmp_path, f"0.11.0.dev2026010{day}") for day in range(1, 7)),
        make_set(tmp_path, "0.11.0.dev20260101", platform="win-cpu"),
        make_set(tmp_path, "0.11.0.dev20260106", platform="win-cpu", failed=True, detail="NaN"),
    ]
    edit_report(folders[0], lambda report: report.update(extra="vendor"))
    assert add(*folders).code == 0
    return f"{server.url}/site/"


def test_the_choices_give_each_installers_line(page, url):
    page.open(f"{url}index.html?from=somewhere".replace("//", "//robot:hunter2@"))
    page.choose(platform="linux-cpu")
    assert page.chosen() == ["linux-cpu", "3.11", "0.10.0"]
    page.choose(release="0.7.2")
    pins = '"jax[vendor]==0.7.2+jb.1.p00000001" "jaxlib===0.7.2"'
    assert page.steps("pip") == [f"pip install --extra-index-url {url}linux-cpu/simple/ {pins}"]
    assert "explicit = true" in page.steps("uv")[0]
    assert 'priority = "explicit"' in page.steps("poetry")[0]

    page.choose(release="0.11.0.dev20260103")
    assert f"{url}linux-cpu/nightly/simple/ " in page.steps("pip")[0]
    page.choose(python="3.9")
    assert page.chosen() == ["linux-cpu", "3.9", "0.7.2"]
    page.open(page.driver.current_url)
    assert page.chosen() == ["linux-cpu", "3.9", "0.7.2"]


def test_the_lines_for_a_lock_are_those_that_the_command_in_them_prints(page, url, jaxbuild):
    page.open(url)
    page.choose(platform="win-cpu", release="0.7.2")
    for tool in ("uv", "poetry", "pixi"):
        shown = page.steps(tool)
        assert "linux-cpu/simple/" in shown[0]
        command = shown[0].splitlines()[0].removeprefix("# From: jaxbuild ")
        printed = jaxbuild(*command.split(), "--json").json["steps"]
        assert shown == [step["text"] for step in printed]


def test_copy_puts_the_line_on_the_clipboard(page, url):
    page.open(url)
    page.driver.set_permissions("clipboard-read", "granted")
    (line,) = page.steps("pip")
    (button,) = page.all("#steps button")
    button.click()
    page.wait(lambda: button.text == "Copied")
    assert page.run("return navigator.clipboard.readText()") == line


def test_the_grid_shows_each_night_and_leads_to_a_failures_checks(page, url):
    page.open(url)
    rows = page.all("#nightlies tr")
    grid = [[cell.text for cell in row.find_elements("css selector", "th, td")] for row in rows]
    assert grid[0] == ["Platform", *(f"2026-01-0{day}" for day in range(6, 0, -1))]
    assert grid[1] == ["linux-cpu", *["✓ 3.11"] * 6]
    assert grid[2] == ["win-cpu", "✗ 3.11", *["\N{EN DASH}"] * 4, "✓ 3.11"]
    assert [chip.text for chip in page.all(".unrun")] == ["✓ 3.9"]

    page.all("#nightlies .failed")[0].click()
    page.wait(lambda: page.chosen()[0] == "win-cpu")
    assert "tridiagonalfailedhardwareNaN" in page.details()
    assert not page.all("#steps pre")


def test_a_set_shows_its_patches_and_evidence_and_its_text_stays_text(page, url):
    page.open(url)
    page.choose(platform="win-cpu")
    details = page.details()
    assert all(text in details for text in ("a-fix", "Evidence: emulated", MARKUP))
    assert not page.all("img")


def test_a_set_shows_its_skipped_patches_and_known_issues(page, add, server, tmp_path):
    folder = make_set(tmp_path)
    caveats = {
        "skipped_patches": [{"name": "b-fix", "bug": "It crashes."}],
        "known_issues": [{"name": "nan", "summary": "It gives NaN.", "cases": ["solve/big"]}],
    }
    edit_report(folder, lambda report: report.update(caveats))
    add(folder)
    page.open(f"{server.url}/site/")
    assert "The patch b-fix was skipped, so this bug stays: It crashes." in page.details()
    assert "Known issue: It gives NaN. Not tested: solve/big." in page.details()


def test_a_yanked_set_gives_its_reason_and_no_line(page, url, jaxbuild, site):
    jaxbuild("index", "yank", site, "linux-cpu/0.10.0-*", "--reason", MARKUP)
    page.open(url)
    page.choose(platform="linux-cpu")
    assert page.chosen()[2] == "0.7.2"
    page.choose(release="0.10.0 (yanked)")
    assert f"Yanked: {MARKUP}" in page.details()
    assert not page.all("#steps pre")


def test_it_is_legible_in_light_and_dark_fits_a_phone_and_asks_no_other_host(page, url):
    backgrounds = []
    for scheme in ("light", "dark"):
        page.open(url, width=360, scheme=scheme)
        contrast, background = page.run(LEAST_CONTRAST)
        backgrounds.append(background)
        assert contrast >= 4.5
        assert page.run("return document.documentElement.scrollWidth") <= 360
        asked = page.run("return performance.getEntriesByType('resource').map((r) => r.name)")
        assert [name.startswith(f"{url}records/") for name in asked] == [True]
        assert not page.complaints()
    assert backgrounds[0] > 10 * backgrounds[1]


def test_it_shows_a_sets_patches_and_checks_when_opened_as_a_file(page, url, site):
    page.open((site / "index.html").as_uri())
    page.choose(platform="win-cpu")
    assert all(text in page.details() for text in ("a-fix", "tridiagonalpassedemulated", MARKUP))
    assert not page.complaints()


def test_a_large_index_has_a_small_front_page_that_still_leads_to_every_set(
    page, add, jaxbuild, site, tmp_path
):
    add(make_set(tmp_path, "0.0.1"), make_set(tmp_path, "0.0.2", platform="win-cpu"))
    (first,) = site.glob("records/linux-cpu/*.json")
    text = first.read_text()
    for release in (f"1.{number}" for number in range(5000)):
        copy = first.with_name(first.name.replace("0.0.1", release))
        copy.write_text(text.replace("0.0.1", release))
    assert jaxbuild("index", "refresh", site).code == 0
    assert (site / "index.html").stat().st_size < 1_000_000

    front = (site / "index.html").as_uri()
    page.open(front)
    assert page.chosen() == ["linux-cpu", "3.11", "1.4999"]
    page.choose(platform="win-cpu")
    assert page.chosen()[2] == "0.0.2"
    page.choose(platform="linux-cpu")
    page.all("#older")[0].click()
    page.wait(lambda: page.run("return document.querySelector('#release').length") == 5001)

    page.open(f"{front}#linux-cpu/{first.stem}")
    page.wait(lambda: "0.0.1 for linux-cpu" in page.details())
