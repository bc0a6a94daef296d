import ast
import importlib
from pathlib import Path

import cuexplain


def test_type_checkers_see_the_very_names_that_load_lazily():
    tree = ast.parse(Path(cuexplain.__file__).read_text())
    block = next(node for node in tree.body if isinstance(node, ast.If))
    declared = {alias.name: node.module for node in block.body for alias in node.names}
    assert sorted([*declared, "__version__"]) == dir(cuexplain)
    for name in cuexplain.__all__:
        assert getattr(cuexplain, name) is getattr(importlib.import_module(declared[name]), name)
