import contextlib
import json
import pickle
import re

import numpy as np
import pytest

from cuexplain import CuexplainError, TreeExplainer
from cuexplain.core.errors import UnsupportedModelError
from tests.trees import catalog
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
        ("xgb_unsigned_categories", ".ubj"),
        ("lgb_categories_beside_codes", ".txt"),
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


def edited_json(name, path, change):
    """``change`` gets the document and its trees."""
    model, X = saved(name, path)
    document = json.loads(path.read_text())
    change(document, document["learner"]["gradient_booster"]["model"]["trees"])
    path.write_text(json.dumps(document))
    return model, X


def edited_text(name, path, *replacements):
    model, X = saved(name, path)
    text = path.read_text()
    for pattern, replacement in replacements:
        text, count = re.subn(pattern, replacement, text)
        assert count
    path.write_text(text)
    return model, X


@pytest.mark.parametrize(("version", "margin"), [([3, 1, 3], -18.420681), ([3, 2, 0], -13.81551)])
def test_xgboost_clips_its_base_score_from_3_2(version, margin, tmp_path):
    """The margins are what those versions predict."""

    def change(document, trees):
        document["version"] = version
        document["learner"]["learner_model_param"]["base_score"] = "1E-8"

    edited_json("xgb_binary", tmp_path / "model.json", change)
    assert_close(TreeExplainer(tmp_path / "model.json").ensemble.intercept, [margin], 1e-7)


def test_xgboost_sorts_quantiles_from_3_4(tmp_path):
    path = tmp_path / "model.json"
    model, X = edited_json("xgb_quantiles", path, lambda d, _: d.update(version=[3, 3, 0]))
    result = TreeExplainer(path, X, "predict")(X)
    assert_close(result.values.sum(1) + result.base_values, catalog.raw_predict(model, X), 2e-6)
    edited_json("xgb_quantiles", path, lambda d, _: d.update(version=[3, 4, 0]))
    with pytest.raises(ValueError, match="Use 'raw'"):
        TreeExplainer(path, X, "predict")


@pytest.mark.parametrize("name", ["xgb_vector_leaves", "lgb_classes"])
def test_a_file_without_cover_needs_a_background(name, tmp_path):
    path = tmp_path / "model.json"
    if name.startswith("xgb"):
        model, X = edited_json(name, path, lambda _, ts: [t.pop("sum_hessian", 0) for t in ts])
    else:
        model, X = edited_text(name, path, (r"(leaf|internal)_count=.*\n", ""))
    with pytest.raises(ValueError, match="needs background rows"):
        TreeExplainer(path)
    assert_close(
        TreeExplainer(path, X).shap_values(X), TreeExplainer(model, X).shap_values(X), 1e-12
    )


@pytest.mark.parametrize(
    "replacements",
    [
        [(r"(?s)\nparameters:.*end of parameters", "")],
        [(r"(?s)end of trees.*", "feature importances:\n"), ("version=v.", "version=v2")],
    ],
)
def test_old_lightgbm_files(replacements, tmp_path):
    model, X = edited_text("lgb_codes", tmp_path / "model.txt", *replacements)
    want = TreeExplainer(model).shap_values(X)
    assert_close(TreeExplainer(tmp_path / "model.txt").shap_values(X), want, 0)


def test_lightgbm_levels_of_doubtful_place_need_their_dtype(tmp_path):
    _, X = saved("lgb_categories_beside_codes", tmp_path / "model.txt")
    with pytest.raises(ValueError, match="dtypes that they had in training"):
        TreeExplainer(tmp_path / "model.txt").shap_values(X.astype({"c": int}))


@pytest.mark.parametrize(
    "change",
    [
        lambda _, trees: trees[1].update(leaf_slopes=[1.0]),
        lambda _, trees: trees[1]["split_type"].__setitem__(0, 2),
        lambda document, _: document["learner"]["gradient_booster"].update(name="gboblique"),
        ("shrinkage=", "leaf_slope=1\nshrinkage="),
        (r"decision_type=\d+", "decision_type=18"),
        ("version=v.", "version=v9"),
    ],
)
def test_what_a_reader_does_not_know_is_refused(change, tmp_path):
    path = tmp_path / "model.json"
    if callable(change):
        edited_json("xgb_binary", path, change)
    else:
        edited_text("lgb_binary", path, change)
    with pytest.raises(UnsupportedModelError, match="does not know"):
        TreeExplainer(path)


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
