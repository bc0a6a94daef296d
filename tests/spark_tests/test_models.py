"""Spark ML's models, against Spark's own predictions."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest

import cuexplain as cx
from tests.trees import enumeration as exact
from tests.trees.enumeration import assert_close

ml = pytest.importorskip("pyspark.ml")
from pyspark.ml import classification, feature, regression  # noqa: E402

RNG = np.random.default_rng(0)
X = pd.DataFrame({"job": RNG.choice(list("uvwxy"), 200), "grade": RNG.integers(1, 5, 200)})
X["pay"] = RNG.normal(size=200)
SCORE = X.pay + 2.0 * X.job.isin(["u", "x", "y"]) * (X.grade != 2)
ROWS = X.assign(amount=SCORE, two=(SCORE > 1) * 1.0, three=np.digitize(SCORE, [0, 2]) * 1.0)


@pytest.fixture(scope="module")
def frame(spark):
    return spark.createDataFrame(ROWS.assign(id=np.arange(200))).coalesce(1).cache()


def indexed(model):
    indexer = feature.StringIndexer(
        inputCols=["job", "grade"], outputCols=["j", "g"], handleInvalid="keep"
    )
    return [
        indexer,
        feature.VectorAssembler(inputCols=["j", "g", "pay"], outputCol="features"),
        model,
    ]


def one_hot(model):
    return [
        feature.StringIndexer(inputCol="job", outputCol="j"),
        feature.OneHotEncoder(
            inputCols=["j", "grade"], outputCols=["jj", "gg"], handleInvalid="keep"
        ),
        feature.Imputer(inputCol="pay", outputCol="p"),
        feature.Bucketizer(inputCol="p", outputCol="b", splits=[-np.inf, -1, 0.5, np.inf]),
        feature.VectorAssembler(inputCols=["jj", "gg", "p", "b"], outputCol="raw"),
        feature.StandardScaler(inputCol="raw", outputCol="features", withMean=True),
        model,
    ]


def xgboost():
    library = pytest.importorskip("xgboost.spark")
    return library.SparkXGBClassifier(label_col="two", n_estimators=3, max_depth=3)


MODELS = {
    "tree": lambda: indexed(regression.DecisionTreeRegressor(labelCol="amount")),
    "forest": lambda: indexed(classification.RandomForestClassifier(labelCol="three", numTrees=3)),
    "boosted": lambda: one_hot(classification.GBTClassifier(labelCol="two", maxIter=2, maxDepth=3)),
    "xgboost": lambda: indexed(xgboost()),
}


def spark_output(spark, model, name):
    def predict(rows):
        column = {"tree": "prediction", "forest": "probability"}.get(name, "rawPrediction")
        found = model.transform(spark.createDataFrame(rows).coalesce(1)).select(column).collect()
        found = np.array([row[0] if name == "tree" else row[0].toArray() for row in found])
        return found[:, 1] if column == "rawPrediction" else found

    return predict


@pytest.mark.parametrize("name", MODELS)
def test_pipelines_are_explained_on_their_own_columns(spark, frame, name):
    model = ml.Pipeline(stages=MODELS[name]()).fit(frame)
    rows = X[:12] if name == "boosted" else X[:12].assign(job=["new", *X.job[1:12]])
    grid = pd.DataFrame(
        itertools.product(*(pd.concat([rows[:2], X[-2:]])[c].unique() for c in X)),
        columns=X.columns,
    )
    predict = spark_output(spark, model, name)
    known = dict(zip(map(tuple, grid.to_numpy()), predict(grid), strict=True))
    worth = exact.background_game(
        lambda mixed: np.array([known[tuple(row)] for row in mixed.to_numpy()]),
        rows[:2],
        X[-2:],
        range(3),
    )
    assert_close(cx.TreeExplainer(model, X[-2:]).shap_values(rows[:2]), exact.shapley(worth), 2e-6)

    explainer = pickle.loads(pickle.dumps(cx.TreeExplainer(model)))
    result = explainer(rows.iloc[:, ::-1])
    assert_close(result.values.sum(axis=1) + result.base_values, predict(rows), 2e-6)
    if name == "tree":  # its cover is that of the training rows
        assert explainer.expected_value == pytest.approx(SCORE.mean())
        found = cx.spark.shap_values(explainer, frame, "id").toPandas().sort_values("id")
        assert_close(found[list(X)].to_numpy(), explainer.shap_values(X), 1e-12)


def test_a_bare_model_reads_its_vector_column(frame):
    *stages, tree = indexed(regression.GBTRegressor(labelCol="amount", maxIter=2))
    assembled = ml.Pipeline(stages=stages).fit(frame).transform(frame)
    model = tree.fit(assembled)
    scored = model.transform(assembled)
    found = cx.spark.shap_values(cx.TreeExplainer(model), scored, "prediction").toPandas()
    assert list(found) == ["prediction", "j", "g", "pay", "base_value"]
    assert_close(found.iloc[:, 1:].sum(axis=1).to_numpy(), found.prediction.to_numpy(), 1e-12)


def test_refusals_name_their_cause(frame):
    tree = regression.DecisionTreeRegressor(labelCol="amount", maxDepth=2)
    assembler = feature.VectorAssembler(inputCols=["pay", "grade"], outputCol="raw")
    mixing = feature.Normalizer(inputCol="raw", outputCol="features")
    with pytest.raises(cx.CuexplainError, match="its stage Normalizer"):
        cx.TreeExplainer(ml.Pipeline(stages=[assembler, mixing, tree]).fit(frame))
    with pytest.raises(cx.CuexplainError, match="not fitted"):
        cx.TreeExplainer(tree)
    model = ml.Pipeline(stages=[assembler.setOutputCol("features"), tree]).fit(frame)
    with pytest.raises(cx.CuexplainError, match="'pay' holds a missing"):
        cx.TreeExplainer(model).shap_values(X[["pay", "grade"]].assign(pay=np.nan))
