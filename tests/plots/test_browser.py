"""The report in a real browser. Skipped unless Chromium and ChromeDriver are on PATH."""

import os
import shutil

import numpy as np
import pandas as pd
import pytest

from cuexplain import Explanation, report

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)


@pytest.fixture
def browser(tmp_path):
    webdriver = pytest.importorskip("selenium.webdriver")
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (program and driver):
        pytest.skip("Chromium and ChromeDriver are not installed")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # for whom the sandbox will not start
    for flag in FLAGS.split() + ["--no-sandbox"] * is_root:
        options.add_argument(flag)
    options.add_argument(f"--user-data-dir={tmp_path / 'profile'}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


def test_a_reader_finds_a_row_among_ten_thousand(browser, tmp_path):
    markup = "</script><img src=x onerror=alert(1)><!--"
    ids = [markup, *(f"A-{number}" for number in range(1, 10_000))]
    X = pd.DataFrame({"debt": np.arange(10_000), "<b>job": markup[:19]}, index=ids)
    values = np.column_stack([np.arange(10_000) / 100, np.full(10_000, -0.25)])
    path = report(Explanation(values, 2.0, X), tmp_path / "report.html", rows=True, notes=markup)
    browser.get(path.as_uri())

    def search(words):
        box = browser.find_element("id", "find")
        box.clear()
        box.send_keys(words)
        lines = browser.find_elements("css selector", "#waterfalls :is(figcaption, tr)")
        return [" ".join(line.text.split()) for line in lines]

    assert search("a-77") == [
        "A-77 Model output",
        "Base value 2.000",
        "debt = 77 +0.770",
        f"<b>job = {markup[:19]} −0.250",
        "Total 2.520",
    ]
    up, down = (browser.find_element("css selector", f"i.{way}").rect for way in ("up", "down"))
    assert up["width"] / down["width"] == pytest.approx(0.77 / 0.25, rel=0.05)
    assert up["x"] + up["width"] == pytest.approx(down["x"] + down["width"], abs=2)
    browser.find_elements("css selector", "#matches button")[1].click()
    assert browser.find_element("id", "waterfalls").text.startswith("A-770 ")
    assert search("onerror")[0] == f"{markup} Model output"
    assert not search("nobody") and "No row" in browser.find_element("id", "found").text

    assert browser.execute_script("return [...document.images].every(i => i.naturalWidth > 0)")
    assert not browser.execute_script("return performance.getEntriesByType('resource').length")
    assert not browser.get_log("browser")
    browser.set_window_size(500, 800)
    assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": "print"})
    assert not browser.find_element("id", "find").is_displayed()
