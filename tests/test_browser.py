"""The viewer's page, in real Chromium."""

import base64
import os
import re
import shutil
import subprocess

import nibabel as nib
import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import cbir
from heads import CBIR, colin, save, values_of

CHROMIUM = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
pytestmark = pytest.mark.skipif(
    not CHROMIUM and not os.environ.get("CI"), reason="needs Chromium on the path"
)
expect.set_options(timeout=15_000)

GIVE = """([kind, name, content]) => {
  const data = new DataTransfer();
  data.items.add(new File([Uint8Array.from(atob(content), (c) => c.charCodeAt(0))], name));
  const options = {bubbles: true, cancelable: true, dataTransfer: data, clipboardData: data};
  document.body.dispatchEvent(new (kind === "drop" ? DragEvent : ClipboardEvent)(kind, options));
}"""


@pytest.fixture(scope="module")
def address(index):
    command = [*CBIR, "serve", index.path, "--port", "0", "--token", "a token of some length"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield re.search(r"http\S+", server.stdout.readline())[0]
        finally:
            server.terminate()


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser, address):
    page, faults = browser.new_page(viewport={"width": 1366, "height": 768}), []
    own = (address.split("#")[0], "data:", "blob:")
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
    page.goto(address)
    expect(page.locator("#about")).to_contain_text("6 scans")
    yield page
    page.close()
    assert not faults


def give(page, path, kind="drop"):
    page.evaluate(GIVE, [kind, path.name, base64.b64encode(path.read_bytes()).decode()])


@pytest.mark.parametrize("kind", ["drop", "paste"])
def test_drop_a_slice_and_read_its_level(page, png, kind):
    give(page, png, kind)
    found = cbir.locate(png)
    expect(page.locator("#level")).to_have_text(
        f"Axial, MNI z = {found.level_mm:.1f} ± {found.error_mm:.1f} mm"
    )
    expect(page.locator("#regions")).to_contain_text("thalamus")
    expect(page.locator("#regions")).not_to_contain_text("left")
    page.get_by_label("Patient's left is on the").select_option("radiological")
    expect(page.locator("#regions")).to_contain_text("left thalamus")


def test_refine_filter_compare_and_export(page, png):
    give(page, png)
    cards = page.locator("#hits li")
    expect(cards).to_have_count(4)
    page.get_by_role("button", name="Like wide", exact=True).click()
    expect(cards.first).to_contain_text("wide")
    page.get_by_role("button", name="Unlike a", exact=True).click()
    expect(cards).to_have_count(3)

    page.get_by_label("Filter").fill("age = 71")
    page.keyboard.press("Enter")
    expect(cards).to_have_count(1)
    expect(cards).to_contain_text("<b>MS</b>")
    with page.expect_download() as download:
        page.get_by_role("button", name="Export CSV").click()
    assert len(download.value.path().read_text().splitlines()) == 2

    page.get_by_role("button", name="Compare with b").click()
    expect(page.get_by_role("dialog")).to_contain_text("(the hit)")
    page.keyboard.press("Escape")
    page.get_by_label("Filter").fill("age >")
    page.keyboard.press("Enter")
    expect(page.locator("#search-note")).to_contain_text("expected a value")


def test_a_bad_file_and_a_blank_get_clear_words(page, png, tmp_path):
    give(page, png)
    expect(page.locator("#status")).to_have_text("confident")
    (tmp_path / "<u>notes.png").write_text("hello")
    give(page, tmp_path / "<u>notes.png")
    expect(page.get_by_role("alert")).to_contain_text("<u>notes.png: is not a picture")
    expect(page.locator("#where")).to_be_hidden()
    give(page, save(np.zeros((64, 64), np.uint8), tmp_path / "blank.png"))
    expect(page.locator("#status")).to_have_text("not located")
    expect(page.locator("#chart")).to_be_hidden()


def test_scroll_through_a_volume(page, scans):
    page.set_input_files("#file", scans / "a.nii.gz")
    expect(page.locator("#details")).to_contain_text("side known")
    expect(page.locator("#hits li")).to_have_count(3)
    level, number = page.locator("#level").inner_text(), int(page.locator("#slice").input_value())
    page.locator("#query").hover()
    page.mouse.wheel(0, 100)
    expect(page.locator("#name")).to_have_text(f"a.nii.gz, slice {number + 1}")
    expect(page.locator("#level")).not_to_have_text(level)


def test_choose_a_frame_of_a_4d_series(page, tmp_path):
    values = values_of(colin())
    series = nib.Nifti1Image(np.stack([0 * values, values], 3), colin().affine)
    page.set_input_files("#file", save(series, tmp_path / "series.nii"))
    expect(page.get_by_role("alert")).to_contain_text("choose a frame (0 to 1)")
    page.get_by_label("Frame").fill("1")
    page.keyboard.press("Enter")
    expect(page.locator("#status")).to_have_text("confident")
    page.locator("#hints").get_by_label("Plane").select_option("coronal")
    expect(page.locator("#level")).to_contain_text("Coronal")


def test_by_keyboard_alone(page):
    def tab_to(selector):
        for _ in range(30):
            page.keyboard.press("Tab")
            if page.evaluate("(s) => document.activeElement.matches(s)", selector):
                return
        pytest.fail(f"{selector} cannot be reached")

    tab_to("#samples button")
    page.keyboard.press("Enter")
    expect(page.locator("#hits li")).to_have_count(4)
    match = page.locator("#match").get_attribute("src")
    tab_to("#scrub")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#match")).not_to_have_attribute("src", match)
    tab_to(".like")
    page.keyboard.press("Space")
    expect(page.locator(".like[aria-pressed=true]")).to_be_focused()


@pytest.mark.parametrize("width", [1366, 768])
def test_nothing_sticks_out_at_laptop_and_tablet_widths(page, png, width):
    page.set_viewport_size({"width": width, "height": 900})
    give(page, png)
    expect(page.locator("#hits li")).to_have_count(4)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator("#query").bounding_box()["width"] > 280
