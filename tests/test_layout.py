"""Imports run one way, and the models' maths knows nothing of data frames or scikit-learn."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[1] / "src"
MODULES = sorted((SOURCE / "phenorisk").rglob("*.py"))
LAYERS = [
    "errors",
    "numerics",
    "tables",
    "storage",
    "plots",
    "cohort",
    "models",
    "simulate",
    "evaluation",
    "report",
    "study",
    "cli",
    "__main__",
    "__init__",
]
MODEL_EDGES = {"estimator.py", "fitted.py", "results.py", "inputs.py", "loading.py", "__init__.py"}
NOT_FOR_MATHS = ("pandas", "polars", "narwhals", "sklearn", "phenorisk.tables", "phenorisk.plots")


def imports(source, package):
    """The dotted name of everything imported, inside functions too."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def imports_of(path):
    return set(imports(path.read_text(encoding="utf-8"), ".".join(path.parent.relative_to(SOURCE).parts)))


def layer_of(path):
    return path.relative_to(SOURCE / "phenorisk").parts[0].removesuffix(".py")


def rank(imported):
    """A name taken from the top level counts as that last layer: it may come from anywhere."""
    layer = f"{imported}.".split(".")[1]
    return LAYERS.index(layer if layer in LAYERS else "__init__")


def test_every_form_of_import_is_seen():
    source = "import a.b\nfrom .. import study\ndef f():\n    from .x import y\nfrom phenorisk import HIFM"
    found = set(imports(source, "phenorisk.tables"))
    assert found == {"a.b", "phenorisk.study", "phenorisk.tables.x.y", "phenorisk.HIFM"}
    assert rank("phenorisk.tables.x.y") < rank("phenorisk.study") < rank("phenorisk.HIFM")


@pytest.mark.parametrize("path", MODULES, ids=lambda path: path.relative_to(SOURCE).as_posix())
def test_a_module_imports_only_from_the_layers_above_it(path):
    own = LAYERS.index(layer_of(path))
    assert not [name for name in imports_of(path) if name.split(".")[0] == "phenorisk" and rank(name) > own]


def test_maths_modules_take_arrays_only():
    maths = [path for path in MODULES if layer_of(path) in {"models", "numerics"} and path.name not in MODEL_EDGES]
    assert maths
    assert not [(path.name, name) for path in maths for name in imports_of(path) if name.startswith(NOT_FOR_MATHS)]
