import pytest

from cuexplain import accel


@pytest.fixture
def switch_on(capsys):
    """Calling it installs the accelerator, and gives a function that reads the new log lines."""

    def install():
        accel.install("info")
        capsys.readouterr()
        return lambda: [
            line.removeprefix("[cuexplain.accel] ")
            for line in capsys.readouterr().err.splitlines()
            if line.startswith("[cuexplain.accel]")
        ]

    yield install
    accel.uninstall()
