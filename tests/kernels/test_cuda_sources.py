import importlib
import inspect
import pkgutil

import pytest

from cuexplain.kernels import cpu, cuda
from cuexplain.kernels.cuda.launch import COMPILE_OPTIONS, SOURCES, read_source


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90", "sm_100"])
@pytest.mark.parametrize("file", sorted(path.name for path in SOURCES.glob("*.cu")))
def test_nvrtc_compiles_every_source(file, architecture):
    core = pytest.importorskip("cuda.core")
    assert COMPILE_OPTIONS == ("--std=c++17",)
    options = core.ProgramOptions(std="c++17", arch=architecture, ftz=True)
    cubin = core.Program(read_source(file), "c++", options).compile("cubin")
    assert bytes(cubin.code).startswith(b"\x7fELF")


def module_names(package):
    return {module.name for module in pkgutil.iter_modules(package.__path__)}


@pytest.mark.parametrize("name", sorted(module_names(cpu) & module_names(cuda)))
def test_twins_have_the_same_signatures(name):
    twins = [importlib.import_module(f"{package.__name__}.{name}") for package in (cpu, cuda)]
    on_cpu, on_cuda = (
        {n: list(inspect.signature(getattr(twin, n)).parameters) for n in twin.__all__}
        for twin in twins
    )
    assert on_cpu.keys() == on_cuda.keys() != set()
    for function, parameters in on_cuda.items():
        assert on_cpu[function][: len(parameters)] == parameters
        own = list(inspect.signature(getattr(twins[0], function)).parameters.values())
        assert all(extra.default is not extra.empty for extra in own[len(parameters) :])
