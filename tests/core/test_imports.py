"""Imports point one way: toward fdsic_core, and never in a circle."""

import ast
import graphlib
from importlib.util import resolve_name
from pathlib import Path

SOURCE = Path(__file__).parents[2] / "python"


def name_of(path):
    name = ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__")
    return name if name.startswith("fdsic_") else f"gnuradio.{name}"


MODULES = {name_of(path): path for path in SOURCE.rglob("*.py")}


def imports(path):
    """Every module that a file names, in its functions too."""
    package = name_of(path.with_name("__init__.py"))
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            inner = (f"{module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else module for name in inner)


def test_no_modules_import_each_other_in_a_circle():
    graph = {name: set(imports(path)) & MODULES.keys() for name, path in MODULES.items()}
    graph["fdsic_train.presets"] |= {  # which it loads by name
        name for name in MODULES if name.count(".") == 2 and name.endswith(".recipe")
    }
    order = list(graphlib.TopologicalSorter(graph).static_order())
    assert order.index("fdsic_train.prior.recipe") < order.index("fdsic_train.trainer")


def test_each_package_imports_only_what_it_may():
    barred = {
        "fdsic_core": {"gnuradio", "pmt", "torch", "fdsic_train"},
        "fdsic_train": {"gnuradio", "pmt"},
        "gnuradio": {"torch", "fdsic_train"},
    }
    for name, path in MODULES.items():
        used = {module.split(".")[0] for module in imports(path)}
        assert not used & barred[name.split(".")[0]], name
