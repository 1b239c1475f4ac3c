"""The HTML report, in a real browser."""

import shutil
import time

import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

from quantcli.evaluation.views import Mark, ShownSample, View
from quantcli.report.text import exclude_flag, printable
from quantcli.report.write import write_reports
from tests.report.records import HOSTILE_NAMES, gate, hostile, layer_names, point, quantization

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs chromium")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a record offline. Any script error or attempt to fetch fails the test."""
    page = browser.new_page(offline=True, permissions=["clipboard-read", "clipboard-write"])
    page.set_default_timeout(20_000)
    path, faults = tmp_path / "report.html", []
    page.on("pageerror", faults.append)
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: request.url == path.as_uri() or faults.append(request.url))

    def open_report(report, samples=()):
        write_reports(report, [path], samples)
        page.goto(path.as_uri())
        return page

    yield open_report
    page.close()
    assert faults == []


def visible_layers(page):
    return page.locator("#layers tr:not([hidden]) td.name").all_text_contents()


def test_from_a_missed_gate_to_the_flag_that_mends_it(show):
    page = show(quantization(passed=False, gates=[gate(12)], warnings=["Few batches."]))
    verdict = page.locator("main > :first-child")
    for fact in (
        "Missed --min-sqnr",
        "4.00x smaller",
        "2.50x faster",
        "measured 12 dB",
        "Few batches.",
    ):
        assert fact in verdict.inner_text()
    page.locator("section", has_text="Sensitive layers").locator("button").first.click()
    page.get_by_text("Copied").wait_for()
    assert page.evaluate("navigator.clipboard.readText()") == exclude_flag("/blocks.4/Conv")
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_the_menu_holds_no_path_and_the_plot_has_ticks_and_a_legend(show):
    points = [point(96, 1.6, 0, graph="a.onnx"), point(99, 1.2, 2, graph="a.onnx", chosen=True)]
    page = show(quantization(frontier=points))
    assert page.locator("nav a").all_text_contents()[:2] == ["Summary", "Accuracy against speed"]
    assert ".onnx" not in page.locator("nav").inner_text()
    assert page.locator(".plot .up").all_text_contents() == ["96%", "97%", "98%", "99%"]
    assert page.locator(".legend").all_text_contents() == ["chosen", "measured"]
    tick = page.locator(".plot .across", has_text="1.2x").get_attribute("x")
    assert page.locator(".plot > .chosen").get_attribute("cx") == tick


def test_the_gallery_marks_text_and_keeps_pictures_side_by_side_on_a_phone(show):
    passage = "so " * 400 + "<b>Ada</b> wrote" + " on" * 400
    name = Mark(1200, 1210, "<i>PER")
    marked = View(passage, marks=[name])
    changed = View(passage, marks=[name._replace(differs=True)])
    picture = View("", Image.new("RGB", (64, 64)))
    samples = [ShownSample("a", View(passage), marked, changed), ShownSample("b", *[picture] * 3)]
    page = show(quantization(), samples)
    page.set_viewport_size({"width": 360, "height": 800})
    assert page.locator("mark").all_text_contents() == ["<b>Ada</b> <i>PER"] * 2
    assert page.locator("mark.differs").count() == 1
    assert len(page.locator("#samples article").first.inner_text()) < 1200
    before, after = (image.bounding_box() for image in page.locator(".answer img").all())
    assert before["y"] == after["y"] and after["x"] + after["width"] <= 360


def test_layers_sort_and_filter(show):
    names = layer_names(12)
    page = show(quantization(names))
    page.locator("th button", has_text="SQNR alone").click()
    assert visible_layers(page) == names[::-1]
    page.locator("th button", has_text="Parameters").click()  # 900 before 1,000
    assert visible_layers(page) == names
    page.get_by_label("Filter layers").fill("BLOCKS.1 pays")
    assert visible_layers(page) == [names[1], names[10], names[11]]
    page.get_by_label("Filter layers").fill("")
    page.get_by_label("Precision").select_option("float32")
    assert visible_layers(page) == names[:1]


def test_a_layer_leads_to_its_histogram_with_range_and_clipped_share(show):
    page = show(quantization())
    page.get_by_role("button", name="Input").last.click()
    card = page.locator(".cards article")
    for fact in ("/blocks.4/Conv_in", "-4 to 4 (mse)", "1.2%"):
        assert fact in card.inner_text()
    # The values span -8 to 8 over 300 units, so the range is the middle half.
    span = "shape => [shape.getBBox().x, shape.getBBox().width]"
    assert card.locator(".range").evaluate(span) == [75, 150]
    assert card.locator(".kept").evaluate(span) == pytest.approx([75, 150], abs=1)
    assert card.locator(".clipped").evaluate(span) == [0, 300]
    card.locator("svg").hover()
    assert "% near" in card.locator(".axis").inner_text()


def test_constant_and_empty_tensors_are_drawn(show):
    seen = {"batches": 1, "non_finite": 0, "min": 0, "max": 0}
    tensors = {
        "constant": seen | {"histogram": {"low": 0, "high": 0, "counts": [9]}, "range": [0, 0]},
        "broken": seen | {"min": None, "max": None, "non_finite": 9},
    }
    constant, broken = show(quantization(tensors=tensors)).locator(".cards article").all()
    assert constant.locator(".kept").evaluate("bar => bar.getBBox().height") == 80
    assert "no finite value" in broken.inner_text()


def test_names_stay_text(show):
    elements = "[...document.querySelectorAll('*')].map(element => element.tagName)"
    expected = show(hostile("plain")).evaluate(elements)
    name = " ".join(HOSTILE_NAMES)
    page = show(hostile(name))
    assert page.evaluate(elements) == expected
    assert visible_layers(page)[1] == printable(f"{name} {name}")  # and its graph
    assert page.locator(".cards h3").last.text_content() == printable(f"{name}_in")


def test_two_thousand_tensors_stay_quick_and_within_reach(show):
    names = layer_names(2000)
    report = quantization(names)
    start = time.monotonic()
    page = show(report)
    assert visible_layers(page) == names[:20]
    assert page.locator(".cards article").count() == 12
    page.locator("#layers .more").click()
    assert visible_layers(page) == names[:220]
    page.locator("th button", has_text="SQNR alone").click()
    assert visible_layers(page)[0] == names[-1]
    page.locator("#tensors select").select_option("clipped")
    assert page.locator(".cards h3").first.text_content() == f"{names[-1]}_in"
    page.locator("#tensors input").fill("blocks.1234/")
    assert page.locator(".cards h3").all_text_contents() == ["/blocks.1234/Conv_in"]
    assert time.monotonic() - start < 20  # loose, for busy machines; the counts above do the rest
