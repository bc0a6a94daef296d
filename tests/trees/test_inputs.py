"""A table is read, or rejected, as the model's own predict reads or rejects it."""

import functools
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from cuexplain import TreeExplainer
from cuexplain.core.errors import InputError
from cuexplain.models.inputs import CellError
from tests.trees import catalog
from tests.trees.catalog import CASES, raw_predict
from tests.trees.enumeration import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")

CHANGES = {
    "category": lambda column: column.astype("category"),
    "datetime": lambda column: pd.to_datetime(column, unit="D"),
    "duration": lambda column: pd.to_timedelta(column, unit="ns"),
    "digits": lambda column: column.astype(str),
    "words": lambda column: "x" + column.astype(str),
    "nullable": lambda column: column.astype("Int64"),
    "nan": lambda column: column * np.nan,
    "infinity": lambda column: column * np.inf,
    "past float32": lambda column: column * 1e300,
}


@functools.cache
def trained_on_numbers(library):
    table = pd.DataFrame({"term": np.resize([12, 36, 60], 60), "unused": 7, "x": np.arange(60.0)})
    return getattr(catalog, library)().fit(table, table["term"] + table["x"]), table[:9]


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("library", ["xgb", "lgb", "cat", "rf", "gb", "hgb"])
def test_a_column_is_rejected_where_predict_rejects_it(library, change):
    model, table = trained_on_numbers(library)
    explainer = TreeExplainer(model)
    for name in ("term", "unused"):
        rows = table.assign(**{name: CHANGES[change](table[name])})
        try:
            want = raw_predict(model, rows)
        except Exception:
            want = None
        if want is None or (library, change) == ("xgb", "category"):  # it may read 12 as code 0
            with pytest.raises(InputError, match=f"Column '{name}'"):
                explainer.shap_values(rows, check_additivity=False)
        else:
            result = explainer(rows, check_additivity=False)
            assert_close(result.values.sum(axis=1) + result.base_values, want, 2e-6)


@pytest.mark.parametrize("change", ["category", "datetime"])
@pytest.mark.parametrize("library", ["xgb", "lgb"])
def test_a_model_file_rejects_the_same(library, change, tmp_path):
    model, table = trained_on_numbers(library)
    getattr(model, "booster_", model).save_model(tmp_path / "model.json")
    with pytest.raises(InputError, match=r"Column 'term' holds \w+, but the model was trained on"):
        TreeExplainer(tmp_path / "model.json")(table.assign(term=CHANGES[change](table["term"])))


@pytest.mark.parametrize("library", ["xgb", "lgb", "cat", "rf", "hgb"])
def test_long_integers_are_rounded_as_the_library_rounds_them(library):
    """Each is just past the middle of two float32s, and on that middle as a float64."""
    steps = np.arange(64) % 8
    long = 2**60 + steps * 2**37 + 2**36 + 1
    array = np.c_[long, steps * 0]
    model = getattr(catalog, library)().fit(array.astype(np.float32).astype(float), steps**2)
    tables = [array, array.astype(np.uint64), pd.DataFrame(array)]
    tables += [pd.DataFrame({0: long, 1: 0.0}), pd.DataFrame({0: pd.array(long), 1: 0.0})]
    tables += [scipy.sparse.csr_matrix(array)] * (library not in ("lgb", "hgb"))
    for table in tables:
        result = TreeExplainer(model)(table, check_additivity=False)
        got = result.values.sum(axis=1) + result.base_values
        assert_close(got, raw_predict(model, table), 2e-6)


def test_a_forest_with_set_splits_takes_any_frame():
    model, X = CASES["rf_set_splits"]()
    want = TreeExplainer(model).shap_values(X)
    for rows in (pytest.importorskip("polars").from_pandas(X), X.astype({"c": object})):
        assert_close(TreeExplainer(model).shap_values(rows), want, 0)


def test_set_splits_past_the_memory_are_refused(monkeypatch):
    model, _ = CASES["extra_trees_set_splits"]()
    monkeypatch.setattr("cuexplain.core.device.Device.free_bytes", lambda self: 1000)
    with pytest.raises(TypeError, match=r"GB of memory.*cuexplain\.Explainer"):
        TreeExplainer(model)


@pytest.mark.parametrize(
    ("name", "column", "cell"),
    [
        ("xgb_categories", "c", " u"),
        ("cat_one_hot", "c", None),
        ("lgb_categories", "b", "many"),
        ("gb_weighted", 1, np.nan),
        ("rf_sparse", 1, np.inf),
    ],
)
def test_an_error_names_the_row(name, column, cell):
    model, X = CASES[name]()
    X = X.toarray() if name == "rf_sparse" else X
    rows = pd.DataFrame(X).iloc[np.full(60_000, -1)].astype({column: object})
    rows.iloc[59_321, rows.columns.get_loc(column)] = cell
    rows = rows if isinstance(X, pd.DataFrame) else rows.to_numpy(float)
    rows = scipy.sparse.csr_matrix(rows) if name == "rf_sparse" else rows
    with pytest.raises(CellError, match=rf"olumn {column!r} .* row 59321,") as caught:
        TreeExplainer(model, n_jobs=2).shap_values(rows)
    assert pickle.loads(pickle.dumps(caught.value)).row == 59_321
