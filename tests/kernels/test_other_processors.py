"""The CPU kernels use nothing that only x86 has."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
from llvmlite import binding as llvm
from numba.core.dispatcher import Dispatcher
from sklearn.ensemble import RandomForestRegressor

import cuexplain

ARM = "aarch64-unknown-linux-gnu"


def arm_assembly(library):
    """The code that numba made for this processor, given to LLVM's Arm back end."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        machine = llvm.Target.from_triple(ARM).create_target_machine(opt=0)
    except RuntimeError:
        pytest.skip("this llvmlite was built without Arm")
    text = str(library._get_module_for_linking())
    assert "llvm.x86." not in text
    module = llvm.parse_assembly(re.sub(r'"(target-cpu|target-features)"="[^"]*"', "", text))
    module.triple, module.data_layout = ARM, str(machine.target_data)
    return machine.emit_assembly(module)


def test_the_tree_kernels_compile_for_arm():
    X = np.random.default_rng(0).normal(size=(200, 4))
    model = RandomForestRegressor(2, max_depth=3, random_state=0).fit(X, X[:, 0] * X[:, 1])
    for background in (None, X[:20]):
        explainer = cuexplain.TreeExplainer(model, background, device="cpu")
        explainer(X), explainer(X[:1]), explainer(X, interactions=True)
    kernels = {
        kernel
        for name in ("ranks", "sweep", "scatter", "patterns", "tables", "fill")
        for kernel in vars(sys.modules[f"cuexplain.kernels.cpu.{name}"]).values()
        if isinstance(kernel, Dispatcher) and not kernel.targetoptions.get("forceinline")
    }
    compiled = [next(iter(kernel.overloads.values())) for kernel in kernels if kernel.overloads]
    assert len(compiled) >= 7
    for result in compiled:
        assert re.search(r"\bret\b", arm_assembly(result.library))


def test_no_source_names_an_instruction_set():
    for path in Path(cuexplain.__file__).parent.rglob("*.py"):
        assert not re.search(r"llvm\.x86|InlineAsm|builder\.asm", path.read_text("utf-8")), path
