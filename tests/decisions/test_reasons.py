import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier

import cuexplain
from cuexplain import Explanation, reason_codes

RNG = np.random.default_rng(0)
NAMES = list("abcdefghijkl")
X = pd.DataFrame(RNG.normal(size=(60, 4)), RNG.permutation(60) + 100, list("abcd"))
Y = np.where(X.a - X.b + X.c * X.d > 0, "default", "repaid")


def listed(table, title="reason"):
    cells = table.filter(regex=rf"^{title}_\d+$").to_numpy(object)
    return [[cell for cell in row if not pd.isna(cell)] for row in cells]


def by_hand(row, top, codes, exclude=()):
    totals = {}
    for name, value in zip(NAMES, row, strict=True):
        code = codes.get(name, name)
        totals[code] = totals.get(code, 0) + value * (name not in exclude)
    return sorted((p for p in totals.items() if p[1] > 0), key=lambda p: -p[1])[:top]


@pytest.mark.parametrize("top", [1, 3, 10, 20])
@pytest.mark.parametrize(("toward", "sign"), [("higher", 1), ("lower", -1)])
def test_against_a_plain_loop(top, toward, sign):
    values = np.random.default_rng(top).integers(-4, 5, (200, 12)).astype(float)
    codes, exclude = {"a": "R1", "k": "R1", "c": "7", "d": "e"}, ["k", "f"]
    e = Explanation(values, feature_names=NAMES)
    table = reason_codes(e, top, toward=toward, codes=codes, exclude=exclude)
    wanted = [by_hand(sign * row, top, codes, exclude) for row in values]
    assert listed(table) == [[code for code, _ in row] for row in wanted]
    assert listed(table, "contribution") == [[sign * v for _, v in row] for row in wanted]
    for row, flag in zip(sign * values, table.has_excluded_reason, strict=True):
        free = dict(by_hand(row, top, codes))
        assert flag == ("f" in free or ("R1" in free and row[10] > 0))


@pytest.mark.parametrize("kind", [GradientBoostingClassifier, RandomForestClassifier])
def test_toward_a_class_or_each_rows_own(kind, tmp_path):
    model = kind(n_estimators=5, max_depth=3, random_state=0).fit(X, Y)
    e = cuexplain.TreeExplainer(model)(X)
    repaid = e.values.reshape(60, 4, -1)[..., -1]
    for toward, pushes in [
        ("repaid", repaid),
        ("default", -repaid),
        (None, repaid * np.where(model.predict(X) == "repaid", 1, -1)[:, None]),
    ]:
        wanted = [[X.columns[row.argmax()]] * int(row.max() > 0) for row in pushes]
        for form in [e] + [e[..., k] for k in range(e.size("output") * (e.values.ndim == 3))]:
            table = reason_codes(form, 1, toward=toward)
            assert listed(table) == wanted and table.index.equals(X.index)
    assert listed(reason_codes(e[3], toward="default")) == listed(
        reason_codes(e[3:4], toward="default")
    )
    with pytest.raises(cuexplain.CuexplainError, match="'default', 'repaid'"):
        reason_codes(e, toward="defualt")
    pytest.importorskip("pyarrow")
    e.save(tmp_path / "e.parquet")
    assert reason_codes(Explanation.load(tmp_path / "e.parquet")).equals(reason_codes(e))


def test_a_winner_must_beat_its_rivals():
    values = np.array([[[1.0, 0, 0], [9, 9, 9]]])
    e = Explanation(values, 0, feature_names=["own", "all"], classes=[0, 1, 2], scale="margin")
    assert listed(reason_codes(e)) == [["own"]]
    assert listed(reason_codes(e, toward=0)) == [["all", "own"]]


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_wordings_in_any_frame(library):
    pytest.importorskip(library)
    e = Explanation([[-1.0, -1.0], [2.0, 1.0]], feature_names=["a", "b"])
    table = reason_codes(e, 2, toward="higher", codes={"a": (7, "Low income")}, library=library)
    table = table if library == "pandas" else table.to_pandas()
    assert [list(map(str, row)) for row in listed(table)] == [[], ["7", "b"]]
    assert listed(table, "wording") == [[], ["Low income"]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"codes": {"aa": "R1", "zz": "R2"}}, "'aa'.*Did you mean 'a'.*'zz'"),
        ({"codes": {"a": None}}, "code of 'a'"),
        ({"codes": {"a": ("R", "x"), "b": ("R", "y")}}, "two wordings"),
        ({"codes": ["a"]}, "dict"),
        ({"exclude": "age"}, "exclude.*'age'"),
        ({"toward": 1}, "'higher' or 'lower'"),
        ({"top": 0}, "top"),
        ({"top": 10**9}, "top"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(cuexplain.CuexplainError, match=message):
        reason_codes(Explanation(np.ones((2, 12)), feature_names=NAMES), **options)


def test_device_values(cupy):
    values = RNG.normal(size=(9, 3))
    assert reason_codes(Explanation(cupy.asarray(values))).equals(reason_codes(Explanation(values)))
