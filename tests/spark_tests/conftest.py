import os
import shutil
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def spark():
    """A real local Spark with one core, which tries a failed task again."""
    sql = pytest.importorskip("pyspark.sql")
    if not (shutil.which("java") or os.environ.get("JAVA_HOME")):
        pytest.skip("Spark needs Java")
    root = Path(__file__).parents[2]
    os.environ["PYSPARK_PYTHON"] = sys.executable
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    settings = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.shuffle.partitions": "1",
        "spark.sql.execution.arrow.maxRecordsPerBatch": "37",
        "spark.executorEnv.PYTHONPATH": os.pathsep.join([str(root / "python"), str(root)]),
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
    }
    session = sql.SparkSession.builder.master("local[1,3]").config(map=settings).getOrCreate()
    session.sparkContext.setLogLevel("OFF")
    yield session
    session.stop()
