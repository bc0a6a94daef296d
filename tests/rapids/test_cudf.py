"""Real cuDF frames must give what the same pandas frames give."""

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeRegressor

import cuexplain
from cuexplain.core.device import is_device_array, to_host
from cuexplain.data.schema import Schema
from cuexplain.data.table import as_table

pytestmark = pytest.mark.cuda
RNG = np.random.default_rng(0)
NUMBERS = pd.DataFrame(RNG.normal(size=(200, 3)), columns=list("abc"), index=np.arange(200)[::-1])
NUMBERS.loc[::7, "b"] = np.nan
TARGET = NUMBERS.a * NUMBERS.b.fillna(3) + NUMBERS.c
COLUMNS = {
    "float32": pd.Series([0.5, np.nan, 2.0], dtype="float32"),
    "integer": pd.Series([3, 1, 2]),
    "nullable integer": pd.Series([3, None, 2], dtype="Int64"),
    "nullable without nulls": pd.Series([3, 1, 2], dtype="Int64"),
    "boolean": pd.Series([True, None, False], dtype="boolean"),
    "text": pd.Series(["a", None, "b"]),
    "category": pd.Series(["b", None, "a"], dtype=pd.CategoricalDtype(["b", "unused", "a"])),
    "time": pd.Series(pd.to_datetime(["2020-01-01", None, "2021-06-01"])),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_columns_are_encoded_on_the_device_and_come_back(name, cudf):
    frame = cudf.from_pandas(pd.DataFrame({"x": COLUMNS[name], "y": [1.0, 2.0, 3.0]}))
    table = as_table(frame)
    schema = Schema.of(table)
    matrix = schema.encode(table)
    assert is_device_array(matrix)
    assert np.isnan(to_host(matrix)[:, 0]).tolist() == COLUMNS[name].isna().tolist()
    pd.testing.assert_frame_equal(schema.decode(matrix).to_pandas(), frame.to_pandas())


@pytest.mark.parametrize("background", [None, NUMBERS[:20]], ids=["paths", "background"])
def test_trees(background, cudf):
    model = DecisionTreeRegressor(max_depth=5, random_state=0).fit(NUMBERS, TARGET)
    rows = NUMBERS[["c", "a", "b"]]
    wanted = cuexplain.TreeExplainer(model, background, device="cpu")(rows)
    data = None if background is None else cudf.from_pandas(background)
    explainer = cuexplain.TreeExplainer(model, data, dtype="float64")
    found = explainer(cudf.from_pandas(rows))
    assert is_device_array(found.values)
    frame = found.to_frame("cudf")
    assert isinstance(frame, cudf.DataFrame)
    pd.testing.assert_frame_equal(frame.to_pandas(), wanted.to_frame("pandas"), atol=1e-9)
    assert explainer.shap_values(cudf.from_pandas(rows[:0])).shape == (0, 3)


def test_xgboost_categories_are_read_by_name(cudf):
    xgboost = pytest.importorskip("xgboost")
    rows = NUMBERS.assign(kind=pd.Categorical(RNG.choice(["x", "y", "z", None], 200)))
    model = xgboost.XGBRegressor(n_estimators=5, enable_categorical=True)
    explainer = cuexplain.TreeExplainer(model.fit(rows, TARGET + 9 * (rows.kind == "y")))
    reordered = rows.assign(kind=rows.kind.cat.reorder_categories(["z", "x", "y"]))
    found = explainer.shap_values(cudf.from_pandas(reordered))
    np.testing.assert_allclose(to_host(found), explainer.shap_values(rows), atol=1e-4)


@pytest.mark.parametrize("has_category", [False, True])
def test_a_function_gets_cudf_frames(has_category, cudf):
    rows = NUMBERS[["a", "c"]][:8]
    rows = rows.assign(kind=pd.Categorical(list("xyyxyxxx"))) if has_category else rows
    kinds = set()

    def model(frame):
        kinds.add(type(frame))
        return frame["a"] * frame["c"] + (
            (frame["kind"] == "y").astype("f8") if has_category else 0
        )

    frame = cudf.from_pandas(rows)
    found = cuexplain.KernelExplainer(model, frame[:4]).shap_values(frame)
    assert kinds == {cudf.DataFrame} and is_device_array(found)
    wanted = cuexplain.KernelExplainer(model, rows[:4]).shap_values(rows)
    np.testing.assert_allclose(to_host(found), wanted, atol=1e-9)


def test_float32_frames_stay_float32(cudf):
    frame = cudf.from_pandas(NUMBERS.astype("float32"))
    table = as_table(frame)
    matrix = Schema.of(table).encode(table)
    assert matrix.dtype == np.float32
    pd.testing.assert_frame_equal(
        Schema.of(table).decode(matrix).to_pandas(), frame.to_pandas().reset_index(drop=True)
    )


def test_results_come_from_the_rmm_pool(cudf):
    statistics = pytest.importorskip("rmm.statistics")
    explainer = cuexplain.TreeExplainer(DecisionTreeRegressor(max_depth=3).fit(NUMBERS, TARGET))
    frame = cudf.from_pandas(NUMBERS)
    with statistics.statistics():
        values = explainer.shap_values(frame)
        assert statistics.get_statistics().current_bytes >= values.nbytes
