"""The commands, flags, JSON keys and exit statuses of release 0.1.0. Never edit this folder."""

import json
from pathlib import Path

import numpy as np

import hotshoe

X = "'x=[[-2, 0, 4]]'"
RESULTS = {"y": [[-1, 0, 4]], "n": [[-18, -20]]}
COMMON = "--shape x=2,3 --option released.chunk=2 --threads 1 --method forward --json"


def assert_keys(items, keys):
    items = [items] if isinstance(items, dict) else items
    assert items
    for item in items:
        assert {*keys.split()} <= {*item}


def test_run(command):
    printed = json.loads(command(f"run model.onnx {X} -b released --json"))
    assert printed["flops"]["released"] > 0
    assert {each["name"]: each["values"] for each in printed["outputs"]} == RESULTS
    assert (printed["outputs"][0]["dtype"], printed["outputs"][0]["shape"]) == ("float32", [1, 3])

    command("run model.onnx - --backend portable --strict -o y.json", stdin='{"x": [[-2, 0, 4]]}')
    assert json.loads(Path("y.json").read_text()) == RESULTS
    np.save("x.npy", np.float32([[-2, 0, 4]]))
    command("-v run model.hsb x.npy --output y.npz --verbose --traceback")
    with np.load("y.npz") as saved:
        assert {name: array.tolist() for name, array in saved.items()} == RESULTS
    command("run methods.hsb --method recall -o y.npy")
    assert np.load("y.npy").tolist() == [20, 40, 60]

    printed = json.loads(command(f"run model.onnx {COMMON}"))
    assert printed["outputs"][0]["shape"] == [2, 3]
    printed = json.loads(command("""run model.onnx '[["NaN", Infinity, -Infinity]]' --json"""))
    assert printed["outputs"][0]["values"] == [["NaN", "Infinity", "-Infinity"]]


def test_explain(command):
    printed = json.loads(command(f"explain model.onnx -b absent,released --html {COMMON}"))
    assert_keys(printed, "flops partitions declined skipped ignored_options devices from_cache")
    assert_keys(printed["partitions"], "backend nodes flops")
    assert_keys(printed["declined"], "node backend reason")
    assert_keys(printed["skipped"], "backend reason")
    assert "leaky" in Path(printed["page"]).read_text()
    command(f"explain model.onnx {X} --backend portable --strict --output a.html -o page.html")
    assert Path("page.html").exists()


def test_bench(command):
    line = f"bench model.onnx --backend portable -b released,portable --seconds 0.01 {COMMON}"
    printed = json.loads(command(line))
    assert_keys(printed, "fastest threads results skipped")
    assert_keys(printed["results"], "backend device median_seconds best_seconds runs")
    assert_keys(printed["results"], "gflops_per_second flops difference")


def test_profile(command):
    flags = "--backend released -b portable --strict --seconds 0.01 --per-node --top 1"
    printed = json.loads(command(f"profile model.onnx {flags} -o a.json --trace t.json {COMMON}"))
    assert_keys(printed, "seconds runs threads steps")
    assert_keys(printed["steps"], "backend nodes operator shape flops seconds gflops_per_second")
    assert json.loads(Path("t.json").read_text())["traceEvents"]


def test_bundle(command):
    np.savez("x.npz", x=np.ones((4, 3), np.float32))
    cases = "--shape x=1,3 --shape forward:x=2x3 --inputs x.npz --method forward"
    flags = "--backend portable -b released --option released.chunk=2 --output a.hsb -o new.hsb"
    printed = json.loads(command(f"bundle model.onnx {cases} {flags} --json"))
    assert_keys(printed, "path size plans_size cases")
    assert_keys(printed["cases"], "method inputs shares")
    assert_keys(printed["cases"][0]["inputs"], "name shape")
    assert [case["inputs"][0]["shape"] for case in printed["cases"]] == [[1, 3], [2, 3], [4, 3]]
    assert hotshoe.load(printed["path"], "released")([[-2, 0, 4]])["y"].tolist() == RESULTS["y"]


def test_backends(command):
    printed = json.loads(command("backends --options --json"))
    assert_keys(printed, "name version device rank state options")
    (own,) = (each for each in printed if each["name"] == "released")
    assert_keys(own["options"], "key default help")
    assert (own["device"], own["rank"]) == ("CPU", 1)


def test_cache(command):
    hotshoe.load("model.onnx", cache_dir="other")([[1, 2, 3]])
    printed = json.loads(command("cache list --cache-dir other --json"))
    assert_keys(printed["models"], "name plans size last_used")
    assert_keys(printed["folders"], "path size")
    assert json.loads(command("cache clear model.onnx --cache-dir other --json"))["removed"] > 0


def test_doctor(command):
    printed = json.loads(command("doctor --timeout 300 --json", statuses=(0, 1)))
    assert_keys(printed, "version abi hooks python machine backends")
    assert_keys(printed["backends"], "name version distribution state abi hooks device")
    assert_keys(printed["backends"], "dependencies problem cure output")
    (own,) = (each for each in printed["backends"] if each["name"] == "released")
    assert (own["state"], own["abi"], own["hooks"]) == ("usable", "1.0", "1.0")
    assert_keys(own["dependencies"], "name is_met version")


def test_plugin(command):
    printed = json.loads(command("plugin new acme --output a -o acme --json"))
    assert_keys(printed, "backend folder files")
    assert all((Path(printed["folder"]) / file).exists() for file in printed["files"])

    flags = "--operator leaky_relu --option chunk=2 --cases 1 --tolerance 1e-4 --timeout 300"
    printed = json.loads(command(f"plugin check released {flags} --json"))
    assert (printed["backend"], printed["version"], printed["passed"]) == (
        "released",
        "0.1.0",
        True,
    )
    assert_keys(printed["results"], "check outcome detail output")


def test_exit_statuses(command):
    assert hotshoe.__version__ in command("--version")
    assert "explain" in command("-h")
    command("run absent.onnx", statuses=[1])
    command("run model.onnx --absent", statuses=[2])
