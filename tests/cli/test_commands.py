import os
import subprocess
import sys

import pytest

from cuexplain.cli.main import run
from cuexplain.core.device import gpu_problem


@pytest.mark.parametrize("arguments", [["explain", "--help"], ["info"]])
def test_light_commands_import_nothing_heavy(arguments):
    if arguments == ["info"] and gpu_problem() is None:
        pytest.skip("trying a GPU takes numba")
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "cuexplain", *arguments],
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numba", "sklearn", "pandas", "pyarrow", "matplotlib", "dask"}
    assert ("--background" if "explain" in arguments else gpu_problem()) in done.stdout


def test_info_describes_a_working_gpu(cupy, capsys, monkeypatch):
    properties = {"name": b"Some GPU"}
    monkeypatch.setattr(cupy.cuda.runtime, "getDeviceProperties", lambda _: properties, False)
    assert run(["info"]) == 0
    printed = capsys.readouterr().out
    assert "cuda:0: usable" in printed and "Some GPU" in printed and "numba.cuda:" in printed


@pytest.mark.parametrize("has_plots", [True, False])
def test_demo(tmp_path, monkeypatch, capsys, has_plots):
    if has_plots:
        pytest.importorskip("matplotlib")
    else:
        monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("cuexplain.cli.demo._TIMED_COPIES", 1)
    assert run(["demo", "--device", "cpu"]) == 0
    printed = capsys.readouterr().out
    assert all(part in printed for part in ("worst concave points", "Device: cpu", "rows a second"))
    assert (tmp_path / "cuexplain-demo.html").exists() == has_plots
    assert ("pip install matplotlib" in printed) != has_plots


@pytest.mark.parametrize(("given", "lacking"), [([], "MODEL"), (["model", "data"], "--output")])
def test_a_required_argument_that_is_left_out_is_named(capsys, given, lacking):
    assert run(["explain", *given]) == 2
    assert lacking in capsys.readouterr().err
