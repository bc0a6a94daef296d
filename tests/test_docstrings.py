"""Every public name has a numpydoc docstring that matches its signature, and its examples run."""

import dataclasses
import doctest
import inspect
import pkgutil
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import cuexplain

MODULES = ["accel", "dask", "explainers", "links", "maskers", "plots", "spark", "utils"]
RESULTS_PAGE = Path(__file__).parents[1] / "docs" / "result-classes.md"
RESULTS = re.findall(r"^::: (.+)", RESULTS_PAGE.read_text("utf-8"), re.M)
# Methods that only the package's own layers call.
INTERNAL = {"check_logarithm", "explanation", "filling", "of", "prepare", "read", "split"}
# The first has shap's signature, and the second takes the name of any attribute.
TAKE_ANY_KEYWORD = {"multioutput_decision_plot", "Explanation.replaced"}


def is_ours(item):
    return callable(item) and getattr(item, "__module__", "").startswith("cuexplain.")


def public_names(module):
    names = getattr(module, "__all__", None) or [n for n in vars(module) if n[0] != "_"]
    return [item for name in names if is_ours(item := getattr(module, name))]


def methods(owner):
    return [
        method
        for name, method in inspect.getmembers(owner, inspect.isfunction)
        if (name[0] != "_" or name == "__call__") and name not in INTERNAL and is_ours(method)
    ]


def sections(item):
    parts = re.split(r"^(\w+)\n-{3,}\n", inspect.getdoc(item) or "", flags=re.M)
    return {"summary": parts[0].strip()} | dict(zip(parts[1::2], parts[2::2], strict=True))


def entries(section):
    heads = re.findall(r"^(\S.*?)(?: : .*)?$", section, re.M)
    return [name for head in heads for name in head.split(", ")]


def cases(items):
    by_name = {f"{item.__module__}.{item.__qualname__}": item for item in items}
    return pytest.mark.parametrize("item", by_name.values(), ids=by_name)


NAMES = public_names(cuexplain)
NAMES += [item for module in MODULES for item in public_names(getattr(cuexplain, module))]
RESULT_CLASSES = [pkgutil.resolve_name(name) for name in RESULTS]
METHODS = [m for owner in NAMES + RESULT_CLASSES if inspect.isclass(owner) for m in methods(owner)]


@cases(NAMES + METHODS)
def test_docstring_matches_signature(item):
    found = sections(item)
    assert found["summary"]
    if inspect.isclass(item) and issubclass(item, Exception):
        return
    signature = inspect.signature(item)
    names = [str(p).split(":")[0] for p in signature.parameters.values() if p.name != "self"]
    assert sorted(entries(found.get("Parameters", ""))) == sorted(names)
    if item.__qualname__ not in TAKE_ANY_KEYWORD:
        assert [name for name in names if name.startswith("*")] == []
    if not inspect.isclass(item):
        assert ("Returns" in found) == (signature.return_annotation != "None")


@cases(RESULT_CLASSES)
def test_result_lists_real_attributes(item):
    names = entries(sections(item).get("Attributes", ""))
    assert names
    if dataclasses.is_dataclass(item):
        assert set(names) <= {*dir(item), *(field.name for field in dataclasses.fields(item))}


@cases(NAMES + [method for method in METHODS if "Examples" in sections(method)])
def test_example_runs_as_pasted(item, tmp_path, monkeypatch):
    text = sections(item).get("Examples", "")
    assert ">>>" in text
    if "import dask" in text:
        pytest.importorskip("dask.array")
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(text, {}, item.__qualname__, None, 0)
    report = []
    failed, _ = doctest.DocTestRunner(verbose=False).run(example, out=report.append)
    plt.close("all")
    assert not failed, "".join(report)
