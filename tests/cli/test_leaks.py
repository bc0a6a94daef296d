import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from cuexplain import Explanation, report
from cuexplain.core.files import Access, replacing

pytestmark = pytest.mark.skipif(os.name != "posix", reason="POSIX permissions and signals")


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode(path):
    return Path(path).stat().st_mode & 0o777


@pytest.mark.parametrize(
    ("private", "allowed", "wanted"),
    [
        ("rows/0.parquet", 0o644, 0o644),
        ("rows/0.parquet", 0o400, 0o600),
        ("rows/0.parquet", 0o660, 0o640),
        ("rows", 0o700, 0o600),
        ("background.csv", 0o600, 0o600),
        ("model.txt", 0o600, 0o600),
    ],
)
def test_output_is_as_private_as_any_input(command, loans, booster, private, allowed, wanted):
    Path("rows").mkdir()
    loans[0][:5].to_parquet("rows/0.parquet")
    loans[0][:5].to_csv("background.csv")
    Path("model.txt").write_bytes(booster[0].read_bytes())
    Path("old.csv").touch()
    os.chmod(private, allowed)
    for output in ("new.parquet", "old.csv"):
        command("model.txt", "rows", "--background", "background.csv", output=output)
        assert mode(output) == wanted


def test_the_report_shows_rows_only_when_asked(command, loans, booster):
    loans[0].assign(who=[f"person-{row}" for row in range(len(loans[0]))]).to_csv(
        "ids.csv", index=False
    )
    for more, count in (((), 0), (("--report-rows", "3"), 3)):
        command(booster[0], "ids.csv", "--keep", "who", "--report", "report.html", *more)
        assert Path("report.html").read_text("utf-8").count("person-") == count


def test_the_report_is_as_private_as_the_data(command, loans, booster):
    pytest.importorskip("matplotlib")
    loans[0][:20].to_csv("rows.csv")
    os.chmod("rows.csv", 0o600)
    command(booster[0], "rows.csv", "--report", "report.html")
    assert mode("report.html") == 0o600


def test_what_comes_from_a_private_explanation_file_stays_private(tmp_path):
    pytest.importorskip("pyarrow")
    pytest.importorskip("matplotlib")
    Explanation(np.eye(3), 0.0, np.eye(3)).save(tmp_path / "whole.parquet")
    os.chmod(tmp_path / "whole.parquet", 0o600)
    part = Explanation.load(tmp_path / "whole.parquet")[:2]
    part.save(tmp_path / "part.parquet")
    report(part, tmp_path / "report.html")
    assert mode(tmp_path / "part.parquet") == mode(tmp_path / "report.html") == 0o600


def test_one_groups_rights_do_not_pass_to_another(tmp_path):
    with replacing(tmp_path / "out", Access(frozenset([tmp_path.stat().st_gid + 1]))) as path:
        path.touch()
        assert mode(path.parent) == 0o700
    assert mode(tmp_path / "out") == 0o600


WRITER = """
import os, signal, sys
from cuexplain.cli import main
from cuexplain.core.files import replacing

def write():
    with replacing("out") as path:
        path.write_text("private")
        os.kill(os.getpid(), number)

caller, number, handling = sys.argv[1], signal.Signals[sys.argv[2]], signal.Handlers[sys.argv[3]]
signal.signal(number, handling)
main.run = write
main.main() if caller == "command" else write()
"""


@pytest.mark.parametrize("caller", ["command", "library"])
@pytest.mark.parametrize(
    ("name", "handling"), [("SIGHUP", "SIG_DFL"), ("SIGTERM", "SIG_DFL"), ("SIGHUP", "SIG_IGN")]
)
def test_a_signal_leaves_nothing_hidden_and_nohup_still_works(tmp_path, caller, name, handling):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    arguments = [sys.executable, "-c", WRITER, caller, name, handling]
    status = subprocess.run(arguments, cwd=tmp_path, env=environment).returncode
    if handling == "SIG_IGN":
        assert (status, os.listdir(tmp_path)) == (0, ["out"])
    else:
        assert status in (-signal.Signals[name], 128 + signal.Signals[name])
        assert os.listdir(tmp_path) == []
