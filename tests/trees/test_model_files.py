import contextlib
import json
import pickle

import numpy as np
import pytest

from cuexplain import CuexplainError, TreeExplainer
from tests.trees.catalog import CASES
from tests.trees.enumeration import assert_close


def saved(name, path):
    model, X = CASES[name]()
    options = {"format": "json"} if name.startswith("cat") and path.suffix == ".json" else {}
    getattr(model, "booster_", model).save_model(str(path), **options)
    return model, X


@pytest.mark.parametrize(
    ("name", "suffix"),
    [
        *((name, ".ubj") for name in ("xgb_stopped", "xgb_stopped_booster", "xgb_vector_leaves")),
        *((name, ".json") for name in ("xgb_categories", "xgb_binary", "xgb_dart", "cat_one_hot")),
        *((name, ".txt") for name in ("lgb_categories", "lgb_forest", "lgb_classes")),
        ("cat_statistics", ".cbm"),
    ],
)
def test_a_file_explains_as_its_model_does(name, suffix, tmp_path):
    model, X = saved(name, tmp_path / f"model{suffix}")
    got, want = TreeExplainer(tmp_path / f"model{suffix}")(X), TreeExplainer(model)(X)
    assert_close(got.values, want.values, 1e-12)
    assert_close(got.base_values, want.base_values, 1e-12)


@pytest.mark.parametrize("key", ["values", "utf8_bytes"])  # before and from XGBoost 3.5
def test_xgboost_category_names_under_either_key(key, tmp_path):
    path = tmp_path / "model.json"
    model, X = saved("xgb_categories", path)
    document = json.loads(path.read_text())
    for column in document["learner"]["gradient_booster"]["model"]["cats"]["enc"]:
        if "offsets" in column:
            column[key] = column.pop("values" if "values" in column else "utf8_bytes")
    path.write_text(json.dumps(document))
    as_text = X.astype(dict.fromkeys(X.select_dtypes("category"), object))
    assert_close(
        TreeExplainer(path).shap_values(as_text), TreeExplainer(model).shap_values(X), 1e-12
    )


def test_a_text_model_survives_windows_line_ends(tmp_path):
    path = tmp_path / "model.txt"
    model, X = saved("lgb_categories", path)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert_close(TreeExplainer(path).shap_values(X), TreeExplainer(model).shap_values(X), 0)


def test_a_treelite_checkpoint(tmp_path):
    model, X = CASES["rf_weighted"]()
    pytest.importorskip("treelite").sklearn.import_model(model).serialize(tmp_path / "model")
    assert_close(
        TreeExplainer(tmp_path / "model").shap_values(X), TreeExplainer(model).shap_values(X), 1e-12
    )


@pytest.mark.parametrize(
    ("name", "suffix", "cuts"),
    [
        ("xgb_codes", ".ubj", 40),
        ("xgb_codes", ".json", 40),
        ("lgb_categories", ".txt", 400),
        ("cat_weighted", ".cbm", 1),
    ],
)
def test_truncated_files_are_refused(name, suffix, cuts, tmp_path):
    path = tmp_path / f"model{suffix}"
    saved(name, path)
    whole = path.read_bytes()
    for size in np.linspace(len(whole) - 9, 0, cuts).astype(int):
        path.write_bytes(whole[:size])
        with pytest.raises(CuexplainError, match=r"corrupt or truncated|not a known model file"):
            TreeExplainer(path)


@pytest.mark.parametrize(("name", "suffix"), [("xgb_codes", ".ubj"), ("lgb_codes", ".txt")])
def test_damaged_files_are_refused_or_add_up(name, suffix, tmp_path, device):
    path = tmp_path / f"model{suffix}"
    _, X = saved(name, path)
    whole, rng, refused = path.read_bytes(), np.random.default_rng(0), 0
    end = whole.find(b"end of trees") % len(whole)
    for _ in range(120):
        damaged = bytearray(whole)
        damaged[rng.integers(end)] = rng.choice(list(b"0179- \x00\x7f\xff"))
        path.write_bytes(damaged)
        refused += 1
        with contextlib.suppress(CuexplainError):
            assert np.isfinite(TreeExplainer(path, device=device).shap_values(X)).all()
            refused -= 1
    assert 0 < refused < 120


@pytest.mark.parametrize(
    ("key", "value", "fault"),
    [
        ("left_children", 0, "its own ancestor"),
        ("right_children", 10**6, "child does not exist"),
        ("split_indices", 4, "feature that does not exist"),
        ("sum_hessian", float("nan"), "cover is NaN"),
    ],
)
def test_a_broken_tree_is_named(key, value, fault, tmp_path):
    path = tmp_path / "model.json"
    saved("xgb_binary", path)
    document = json.loads(path.read_text())
    document["learner"]["gradient_booster"]["model"]["trees"][1][key][1] = value
    path.write_text(json.dumps(document))
    with pytest.raises(CuexplainError, match=fault):
        TreeExplainer(path)


def test_a_pickle_or_a_missing_file_is_named(tmp_path):
    with pytest.raises(CuexplainError, match="Cannot read"):
        TreeExplainer(tmp_path / "model")
    (tmp_path / "model").write_bytes(pickle.dumps({}))
    with pytest.raises(CuexplainError, match="a pickle"):
        TreeExplainer(tmp_path / "model")
