"""Reads the machine code of the float32 tree kernels.

Most GPUs take 32 or 64 times as long over a float64 operation, and a spill goes to memory, so
neither may be in the loop that walks the trees. No test on the emulator would notice them.
"""

import importlib.metadata
import re
import subprocess

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from cuexplain.kernels.cuda.launch import Variant, read_source
from cuexplain.kernels.cuda.sweep import sweep_macros

core = pytest.importorskip("cuda.core")

FLOAT32 = re.compile(r"F(FMA|MUL|ADD)\b")
FLOAT64_OR_SPILL = re.compile(r"D(ADD|MUL|FMA|SETP|MNMX)\b|\S*(F64|64H)|(LDL|STL)\b")


def sweep(points, with_pairs, is_plain):
    macros = sweep_macros(np.dtype("float32"), points, with_pairs)
    return "sweep.cu", macros | {"PLAIN": int(is_plain)}


FORMS = {
    "deep, wide or categorical": sweep(4, False, False),
    "depth 6": sweep(3, False, True),
    "depth 8": sweep(4, False, True),
    "interactions": sweep(4, True, False),
    "look-ups": ("patterns.cu", {"PLAIN": 0, "WITH_PAIRS": 0, "WITH_LISTS": 0}),
}


def disassemble(source, architecture, folder):
    try:
        files = importlib.metadata.files("nvidia-cuda-nvdisasm")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("nvidia-cuda-nvdisasm is not installed")
    tool = next(file for file in files if file.name == "nvdisasm").locate()
    options = core.ProgramOptions(std="c++17", arch=architecture, ftz=True)
    cubin = folder / "kernel.cubin"
    cubin.write_bytes(bytes(core.Program(source, "c++", options).compile("cubin").code))
    return subprocess.run([tool, "-c", cubin], capture_output=True, text=True, check=True).stdout


def innermost_walk(listing):
    """The instructions of the innermost loop that has a good part of the float32 arithmetic."""
    code, labels, edges = [], {}, []
    pattern = r"^(\.L_\w+):|/\*[0-9a-f]+\*/\s+(@!?U?P\w+ )?(.*?);"
    for label, guard, instruction in re.findall(pattern, listing, re.MULTILINE):
        if label:
            labels[label] = len(code)
        else:
            code.append((guard, instruction.strip()))
    for i, (guard, instruction) in enumerate(code[:-1]):
        if instruction.startswith(("BR", "CALL")):  # sm_89 writes some far branches as calls
            edges += [(i, labels[label]) for label in re.findall(r"\.L_\w+", instruction)]
        if guard or not re.match(r"EXIT|BRA `|BRX", instruction):
            edges.append((i, i + 1))
    tail, head = np.array([edge for edge in edges if edge[1] < len(code)]).T
    arithmetic = np.array([bool(FLOAT32.match(instruction)) for _, instruction in code])
    inside, kept, walk = np.ones(len(code), bool), np.ones(len(tail), bool), None
    while True:
        graph = csr_array((np.ones(kept.sum()), (tail[kept], head[kept])), (len(code),) * 2)
        loop = connected_components(graph, connection="strong")[1]
        counts = np.bincount(loop, arithmetic & inside)
        if counts.max() <= max(counts.sum() / 4, 1):
            assert walk, "no loop has much of the arithmetic"
            return walk
        inside = loop == counts.argmax()
        walk = [code[i][1] for i in np.flatnonzero(inside)]
        entries = head[~inside[tail] & inside[head]]  # without the edges back to these, it opens
        assert len(entries), "a loop cannot be reached"
        kept &= inside[tail] & inside[head] & ~np.isin(head, entries)


@pytest.mark.parametrize("architecture", ["sm_75", "sm_89", "sm_90"])
@pytest.mark.parametrize("form", FORMS)
def test_the_walk_has_no_float64_and_no_spill(form, architecture, tmp_path):
    file, macros = FORMS[form]
    source = read_source(Variant(file, tuple(({"REAL": "float", "ROWS": 2} | macros).items())))
    walk = innermost_walk(disassemble(source, architecture, tmp_path))
    assert any(instruction.startswith("LDS") for instruction in walk)
    assert [instruction for instruction in walk if FLOAT64_OR_SPILL.match(instruction)] == []


@pytest.mark.parametrize(
    ("step", "wanted"), [("x[i] * 0.1", "D"), ("held[int(x[i]) & 63] += x[i]", "LDL")]
)
def test_both_faults_would_be_seen(step, wanted, tmp_path):
    source = f"""extern "C" __global__ void faulty(float* x, int n) {{
      float sum = 0, held[64] = {{}};
      _Pragma("unroll 1") for (int i = 0; i < n; ++i)
        sum = sum * sum * sum + float({step});
      x[0] = sum;
    }}"""
    walk = innermost_walk(disassemble(source, "sm_89", tmp_path))
    assert any(FLOAT64_OR_SPILL.match(found) and found.startswith(wanted) for found in walk)
