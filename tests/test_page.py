"""`hotshoe explain --html`."""

import base64
import hashlib
import json
import random
import re
from collections import Counter
from html.parser import HTMLParser
from itertools import combinations
from pathlib import Path

import pytest

from hotshoe.cli.page.layout import HEIGHT, WIDTH, lay_out
from support import pte
from support.cli import hotshoe
from support.models import Builder, encoder


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.onnx").write_bytes(encoder())


class Page(HTMLParser):
    def __init__(self, path="model.html"):
        super().__init__()
        self.tags, self.text, self.source = [], "", Path(path).read_text("utf-8")
        self.feed(self.source)
        self.boxes = []
        for _, attributes in self.tags:
            if "data-node" in attributes:
                box = json.loads(attributes["data-node"])
                self.boxes.append({**box, **dict(box["facts"]), "class": attributes["class"]})

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


def test_it_agrees_with_the_report():
    report = json.loads(hotshoe("explain model.onnx -b absent,xnnpack --html --json").stdout)
    page = Page(report["page"])
    nodes = [box for box in page.boxes if "Runs on" in box]
    assert Counter(
        (box["Name"], box["Runs on"], int(box["Partition"])) for box in nodes
    ) == Counter(
        (name, partition["backend"], number)
        for number, partition in enumerate(report["partitions"], 1)
        for name in partition["nodes"]
    )
    declined = [
        (box["Name"], box["xnnpack declines"]) for box in nodes if "xnnpack declines" in box
    ]
    assert declined == [(each["node"], each["reason"]) for each in report["declined"]] != []
    colours = {(box["Runs on"], box["class"].split()[1]) for box in nodes}
    assert colours == {("xnnpack", "b0"), ("portable", "fallback")}
    assert all(text in page.text for text in ("it has no gather", "is not installed"))


def test_edges_and_nodes_with_one_name():
    b = Builder()
    x = b.input("x", (4,))
    model = b.proto(b.Add(b.Gather(b.Neg(x), [3, 1, 1, 0]), x))
    for node in model.graph.node:
        node.name = "same"
    Path("model.onnx").write_bytes(model.SerializeToString())
    hotshoe("explain model.onnx --html")
    found = [(box["title"], box["sources"], "xnnpack declines" in box) for box in Page().boxes]
    assert found[1:4] == [("neg", [0], False), ("gather", [1], True), ("add", [2, 0], False)]
    assert (found[0][:2], found[4][1]) == (("x", []), [3])


def test_it_loads_nothing_and_names_stay_text():
    name = "</title></script>\"'><img src=x onerror=alert(1)><!--$style&amp;"
    b = Builder()
    model = b.proto(b.Neg(b.input(name, (1,))))
    model.graph.node[0].name = f"{name}\x1b"
    Path("<img>.onnx").write_bytes(model.SerializeToString())
    hotshoe("explain <img>.onnx --html page.html -b <img>,xnnpack --option <img>.<img>=1")
    page = Page("page.html")
    assert [box["Name"] for box in page.boxes[:2]] == [name, rf"{name}\x1b"]
    assert not {"img", "link"} & {tag for tag, _ in page.tags}
    assert not any(re.match("on|src|href|style", key) for _, own in page.tags for key in own)
    (policy,) = (own["content"] for _, own in page.tags if "http-equiv" in own)
    assert policy.startswith("default-src 'none';")
    for tag in ("script", "style"):
        (content,) = re.findall(f"<{tag}>(.*?)</{tag}>", page.source, re.DOTALL)
        digest = base64.b64encode(hashlib.sha256(content.encode()).digest()).decode()
        assert f"{tag}-src 'sha256-{digest}'" in policy


def test_a_bundle_shows_its_partitions():
    hotshoe("bundle model.onnx -b xnnpack --shape ids=1,4")
    report = json.loads(hotshoe("explain model.hsb -o other.html --json").stdout)
    backends = [box["Runs on"] for box in Page("other.html").boxes]
    assert backends == [each["backend"] for each in report["partitions"]]
    assert {*backends} == {"xnnpack", "portable"}


def test_a_method_with_state():
    Path("model.pte").symlink_to(pte.path("decoder"))
    line = f"explain model.pte --method {pte.calls('decoder')[0].method} --html --json"
    partitions = json.loads(hotshoe(line).stdout)["partitions"]
    assert sum("Runs on" in box for box in Page().boxes) == sum(len(p["nodes"]) for p in partitions)


@pytest.mark.parametrize("seed", range(3))
def test_in_a_large_graph_no_boxes_overlap_and_edges_go_down(seed):
    draw = random.Random(seed)
    sources = [
        [*{max(box - round(draw.paretovariate(0.8)), 0) for _ in range(draw.randint(0, 3))}]
        if box
        else []
        for box in range(1500)
    ]
    corners, wires, (width, height) = lay_out(sources)
    for (_, y), own in zip(corners, sources, strict=True):
        assert all(corners[source][1] + HEIGHT < y and wires[source] for source in own)
    assert all(0 <= x <= width - WIDTH and 0 <= y <= height - HEIGHT for x, y in corners)
    assert all(a[1] != b[1] or abs(a[0] - b[0]) > WIDTH for a, b in combinations(corners, 2))


def test_a_model_with_regions_shows_the_partitions_that_ran():
    b = Builder()
    found = b.Cast(b.NonZero(b.input("x", (100,))), to=1)
    Path("model.onnx").write_bytes(b.model(b.Neg(found), b.Abs(found)))
    report = json.loads(hotshoe("explain model.onnx -b xnnpack --html --json").stdout)
    shown = [box["Runs on"] for box in Page(report["page"]).boxes]
    assert shown == [partition["backend"] for partition in report["partitions"]]
    assert {*shown} == {"portable", "xnnpack"}
