"""The trace of `bench`, and the page of `inspect`, on which tests/browser also clicks."""

import itertools
import json
import os
import re
import shutil
import time
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

from compilers import script
from tensmith import Session
from tiny_models import HOSTILE_NAME, WEIGHTS, hostile, parse

QUICKLY = "--threads 1 --compile never"


@pytest.fixture
def draw(tensmith):
    """Gives the page of a model. Without Graphviz the test is skipped, except in CI."""
    if not shutil.which("dot") and not os.environ.get("CI"):
        pytest.skip("Graphviz is not installed")

    def run(model, options="", status=0):
        if not isinstance(model, str):
            onnx.save(model, "model.onnx")
        path = model if isinstance(model, str) else "model.onnx"
        assert tensmith(f"inspect --html {path} {QUICKLY} {options}").status == status
        return Page(Path("model.html").read_text("utf-8"))

    return run


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags = []
        self.feed(text)
        self.data = json.loads(re.search('type="application/json">(.*)</script>', text)[1])
        self.svg = ElementTree.fromstring(re.search("<svg.*</svg>", text, re.DOTALL)[0])

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def group(self, identifier):
        return self.svg.find(f".//g[@id='{identifier}']")

    def box(self, identifier):
        rectangle = self.group(identifier).find("rect")
        x, y, width, height = (float(rectangle.get(key)) for key in ("x", "y", "width", "height"))
        return np.array([[x, y], [x + width, y + height]])

    def drawn(self):
        """Each vertex's text and its kernels' kinds, by its name, with "!" if it is a port."""
        return {
            vertex["name"] + ("" if vertex["role"] == "node" else "!"): (
                [text.text for text in group.iter("text")],
                [self.data["kernels"][kernel]["kind"] for kernel in vertex["kernels"]],
            )
            for index, vertex in enumerate(self.data["vertices"])
            if (group := self.group(f"vertex{index}")) is not None
        }


def test_the_page_shows_what_runs_and_where(draw):
    graph = """(float[n, 2, 2] x) => (float[n, 3] y) {
        y = Relu(product)
        extents = Shape<end = 1>(x)
        rest = Constant<value = int64[1] {-1}>()
        shape = Concat<axis = 0>(extents, rest)
        flat = Reshape(x, shape)
        product = MatMul(flat, weights)
        unused = Sin(x)
    }"""
    page = draw(parse(graph, weights=WEIGHTS), "--shape n=5")
    assert page.drawn() == {
        "x!": (["x", "float32[5, 2, 2]"], []),
        "flat": (["Reshape", "float32[5, 4]"], ["matmul"]),
        "product": (["MatMul", "◆ float32[4, 3]", "float32[5, 3]"], ["matmul"]),
        "y": (["Relu", "float32[5, 3]"], ["matmul"]),
        "y!": (["y", "float32[5, 3]"], []),
    }
    [kernel] = page.data["kernels"]
    assert [text.text for text in page.group("frame0").iter("text")] == [
        "#0 matmul",
        kernel["time"],
    ]
    assert "tsm_maximum_f32" in page.data["sources"][kernel["source"]]
    edges = {(x["data-from"], x["data-to"]) for tag, x in page.tags if "data-from" in x}
    assert edges == {("7", "4"), ("4", "5"), ("5", "0"), ("0", "8")}


def test_a_functions_kernels_belong_to_their_call():
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17, "local": 1]>
        graph (float[4, 4] x) => (float[4, 4] y) { a = local.square(x) y = local.square(a) }
        <domain: "local", opset_import: ["": 17]> square (p) => (q) { q = MatMul(p, p) }""")
    kernels = Session(model).profile({"x": np.eye(4)})["kernels"]
    assert [x["nodes"] for x in kernels] == [[{"position": i, "name": "q"}] for i in (0, 1)]


def test_minilm_is_drawn_without_its_shape_arithmetic(draw, minilm):
    page = draw(minilm, "--shape input_ids=1,8")
    drawn = page.drawn()
    assert not {"Shape", "Constant", "Concat"} & {lines[0] for lines, _ in drawn.values()}
    for layer in range(6):
        softmax = drawn[f"/encoder/layer.{layer}/attention/self/Softmax"]
        assert softmax == (["Softmax", "float32[1, 12, 8, 8]"], ["attention"])
    for index, vertex in enumerate(page.data["vertices"]):
        if vertex["shown"] and vertex["role"] == "node":
            inner, outer = page.box(f"vertex{index}"), page.box(f"frame{vertex['home']}")
            assert (outer[0] < inner[0]).all() and (inner[1] < outer[1]).all()


def test_names_stay_text_and_nothing_is_fetched(draw):
    page = draw(hostile())
    tags = [tag for tag, _ in page.tags]
    assert (tags.count("script"), tags.count("img")) == (2, 0)
    for _, attributes in page.tags:
        assert "src" not in attributes and attributes.get("href", "#") == "#"
    spelt = HOSTILE_NAME.replace("\x1b", r"\x1b")
    assert page.data["vertices"][0]["name"] == page.group("vertex0").find("title").text == spelt


@pytest.mark.parametrize(
    ("nodes", "options", "status"),
    [
        ("a = Imaginary(x) y = Relu(a)", "", 1),
        ("a = Add(x, y) y = Relu(a)", "", 1),
        ("a = Neg(x) y = Relu(a)", "--no-plan", 0),
    ],
)
def test_a_model_that_does_not_run_is_drawn_too(draw, nodes, options, status):
    page = draw(parse(f"(float[2] x) => (float[2] y) {{ {nodes} }}"), options, status)
    assert [*page.drawn()] == ["a", "y", "x!", "y!"]
    assert ("It cannot run" in dict(page.data["tables"])) == bool(status)


def test_graphviz_may_be_missing_or_broken(tensmith, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    result = tensmith(f"inspect layer.onnx --html {QUICKLY}")
    assert result.status == 1
    assert "install graphviz" in result.err
    os.rename(script(tmp_path, "echo no plugins >&2; exit 1"), "dot")
    result = tensmith(f"inspect layer.onnx --html {QUICKLY}")
    assert result.status == 1
    assert "no plugins" in result.err
    assert not Path("layer.html").exists()


def test_the_trace_has_each_runs_kernels_inside_it(tensmith):
    before = time.monotonic()
    report = tensmith(f"bench layer.onnx --runs 1 --trace --json {QUICKLY}").json
    elapsed = time.monotonic() - before
    events = json.loads(Path("layer.trace.json").read_text())["traceEvents"]
    slices = [event for event in events if event["ph"] == "X"]
    kinds = [kernel["kind"] for kernel in report["plan"]["kernels"]]
    assert [event["cat"] for event in slices] == ["run", *kinds] * 10

    def span(event):
        return round(event["ts"] * 1e3), round((event["ts"] + event["dur"]) * 1e3)

    times = []
    for first in range(0, len(slices), 1 + len(kinds)):
        (start, end), *inside = map(span, slices[first : first + 1 + len(kinds)])
        times += [start, *itertools.chain(*inside), end]
    assert times == sorted(times)
    assert times[0] == 0 < times[-1] < elapsed * 1e9
    assert tensmith(f"bench layer.onnx --runs 1 --trace layer.trace.json {QUICKLY}").status == 0


def test_the_timeline_has_every_iteration_of_a_staged_loop():
    """Its state has two shapes by turns, so each plan of the body runs several times."""
    graph = """(float[2, 3] x, int64 turns, bool go) => (float[?, ?] y) {
        y = Loop("", go, x) <body = step (int64 i, bool c, s) => (bool d, t) {
            d = Less(i, turns)
            t = Transpose(s)
        }>
    }"""
    session = Session(parse(graph))
    plans = [session.profile({"x": np.ones((2, 3)), "turns": n, "go": True}) for n in (8, 10)]
    steps = plans[0]["last_run"]["steps"]
    assert len(plans[0]["kernels"]) < len(steps) < len(plans[1]["last_run"]["steps"])
    assert [start for _, start, _ in steps] == sorted(start for _, start, _ in steps)
    for index, kernel in enumerate(plans[0]["kernels"]):
        total = sum(seconds for step, _, seconds in steps if step == index)
        assert kernel["seconds"] == pytest.approx(total, abs=1e-9 * len(steps))
