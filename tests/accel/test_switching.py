import os
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from sklearn.tree import DecisionTreeRegressor

import cuexplain
from cuexplain import accel

shap = pytest.importorskip("shap")

X = np.random.default_rng(0).normal(size=(20, 3))
MODEL = DecisionTreeRegressor(max_depth=2).fit(X, X[:, 0])

SCRIPT = """
import concurrent.futures, multiprocessing, sys
import neighbour

def work():
    import numpy, shap
    explainer = shap.LinearExplainer((numpy.array([2.0]), 0.0), numpy.zeros((1, 1)))
    return explainer.shap_values(numpy.ones((1, 1))).item(), sys.customized

if __name__ == "__main__":
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        print(sys.argv[1:], pool.submit(work).result())
    sys.exit(3)
"""


def test_a_script_and_its_workers(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("import sys; sys.customized = True")
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "neighbour.py").touch()
    paths = os.pathsep.join([str(Path(cuexplain.__file__).parents[1]), str(tmp_path / "site")])
    done = subprocess.run(
        [sys.executable, "-m", "cuexplain.accel", "-v", tmp_path / "script.py", "-m", "x", "-v"],
        env=os.environ | {"PYTHONPATH": paths},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (3, "['-m', 'x', '-v'] (2.0, True)\n"), done.stderr
    assert "LinearExplainer.shap_values ran on cuexplain" in done.stderr


def test_switching_off_leaves_no_trace():
    before = dict(os.environ), dict(vars(shap.TreeExplainer))
    accel.load_ipython_extension(None)
    accel.install("error")
    assert accel.enabled() and shap.TreeExplainer.shap_values is not before[1]["shap_values"]
    accel.unload_ipython_extension(None)
    assert not accel.enabled() and (dict(os.environ), dict(vars(shap.TreeExplainer))) == before
    with pytest.raises(cuexplain.CuexplainError, match="log_level"):
        accel.install("loud")
    assert not accel.enabled()


@pytest.mark.parametrize("version", ["0.40.0", "1.0.0", "unknown"])
def test_an_untested_shap_is_left_alone(version, monkeypatch, switch_on):
    monkeypatch.setattr(shap, "__version__", version)
    with pytest.warns(accel.AccelWarning, match=f"this is shap {version}") as caught:
        log = switch_on()
        shap.TreeExplainer(MODEL).shap_values(X)
    assert len(caught) == 1 and log() == []


def test_a_failure_of_ours_gives_shaps_result_and_one_warning(monkeypatch, switch_on):
    wanted = shap.TreeExplainer(MODEL).shap_values(X)
    log = switch_on()
    monkeypatch.setattr(cuexplain.TreeExplainer, "_explain", lambda *a, **k: 1 / 0)
    with pytest.warns(accel.AccelWarning, match="ZeroDivisionError") as caught:
        for _ in range(2):
            np.testing.assert_array_equal(shap.TreeExplainer(MODEL).shap_values(X), wanted)
    assert len(caught) == 1
    assert ["ran in shap: cuexplain failed" in line for line in log()] == [True, True]


def test_errors_are_shaps_and_the_models_own(switch_on):
    switch_on()
    with warnings.catch_warnings():
        warnings.simplefilter("error", accel.AccelWarning)
        with pytest.raises(ZeroDivisionError):
            shap.ExactExplainer(lambda Z: 1 / 0, X)(X)
        with pytest.raises(ValueError, match="max_evals=3 is too low"):
            shap.PermutationExplainer(MODEL.predict, X)(X, max_evals=3)
        with pytest.raises(TypeError, match="shap_values"):
            shap.TreeExplainer(MODEL).shap_values(X, unknown=1)
