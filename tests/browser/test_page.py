"""Uses the page of `tensmith inspect --html` in Chromium, for `make test-browser`."""

import shutil

import onnx
import pytest
from playwright.sync_api import expect, sync_playwright

from tensmith.cli import main
from tiny_models import HOSTILE_NAME, hostile, layer


@pytest.fixture(scope="module")
def browser():
    """The system's, or else the one that `playwright install chromium` fetches."""
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a model's page. The test fails if it complains, shows a dialog or fetches a thing."""
    page, events = browser.new_page(reduced_motion="reduce"), []

    def open_page(model):
        onnx.save(model, tmp_path / "model.onnx")
        path = tmp_path / "model.html"
        assert main(["inspect", str(tmp_path / "model.onnx"), "--html", str(path)]) == 0
        page.goto(path.as_uri())
        return page

    for kind in "console", "pageerror", "dialog":
        page.on(kind, lambda event: events.append(event))
    page.on("request", lambda asked: asked.url.endswith("model.html") or events.append(asked.url))
    yield open_page
    assert not events


def test_from_a_kernel_to_its_nodes_and_back(visit):
    page = visit(layer())
    heading = page.locator("#details h2")
    page.locator("#list a", has_text="matmul").click()
    expect(page.locator("#details pre")).to_contain_text("tsm_maximum_f32")
    expect(page.locator("#canvas .member .title")).to_have_text(["MatMul", "Relu"])
    page.locator("#details a", has_text="Relu").click()
    expect(page.locator("#canvas .vertex.chosen .title")).to_have_text("Relu")
    page.locator("#details a", has_text="#0 matmul").click()
    expect(heading).to_have_text("#0 matmul")
    page.go_back()
    expect(heading).to_have_text("Relu")
    page.locator("#canvas .vertex", has_text="Neg").first.click()
    expect(heading).to_have_text("Neg")


def test_search_finds_a_node_by_its_weight(visit):
    page = visit(layer())
    page.keyboard.type("/WEIGHT")
    expect(page.locator("#canvas .found .title")).to_have_text(["MatMul"])
    page.keyboard.press("Enter")
    expect(page.locator("#details h2")).to_have_text("MatMul")
    page.keyboard.press("Escape")
    expect(page.locator("#count")).to_have_text("2 kernels")


def test_dragging_pans_and_chooses_nothing(visit):
    page = visit(layer())
    node = page.locator("#vertex0 rect")
    before = node.bounding_box()
    page.mouse.move(before["x"] + 9, before["y"] + 9)
    page.mouse.down()
    page.mouse.move(before["x"] + 39, before["y"] + 29)
    page.mouse.up()
    moved = before | {"x": before["x"] + 30, "y": before["y"] + 20}
    assert node.bounding_box() == pytest.approx(moved, abs=1)
    assert "#" not in page.url
    page.click("#zoom-in")
    assert node.bounding_box()["width"] == pytest.approx(1.3 * before["width"], abs=1)
    page.click("#fit")
    assert node.bounding_box() == pytest.approx(before, abs=1)


def test_markup_in_names_is_shown_as_it_is_spelt(visit):
    page = visit(hostile())
    page.click("#vertex0")
    expect(page.locator("#details .name")).to_have_text(HOSTILE_NAME.replace("\x1b", r"\x1b"))
    assert page.locator("img").count() == 0
