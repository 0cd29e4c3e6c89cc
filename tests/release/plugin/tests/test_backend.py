import numpy as np

from hotshoe.testing import check_plugin, run_operator


def test_it_passes_hotshoes_checks() -> None:
    report = check_plugin("released")
    assert not report.faults, str(report)


def test_leaky_relu_in_uneven_chunks() -> None:
    x = np.array([-4, -2, 0, 1, 3], np.float32)
    y, backends = run_operator("leaky_relu", [x], {"alpha": 0.5}, "released", {"chunk": 2})
    assert backends == {"released"}
    assert y.tolist() == [-2, -1, 0, 1, 3]


def test_another_type_goes_to_portable() -> None:
    _, backends = run_operator("leaky_relu", [np.ones(3, np.float64)], {"alpha": 0.5}, "released")
    assert backends == {"portable"}
