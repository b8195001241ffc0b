"""Rules for the source as a whole, which no linter checks."""

import ast
import functools
import graphlib
import re
from collections import defaultdict, namedtuple
from pathlib import Path

ROOT = Path(__file__).parents[2]
NAMED_TUPLE = namedtuple("Any", ())

PUBLIC_NAMESAKES = {
    "Step": {"dnnl_runtime.graph", "dnnl_ocl.codegen"},
    "Tensor": {"dnnl_runtime.graph", "dnnl_runtime.formula", "dnnl_ocl.codegen"},
}
"""Users' programs spell these, so they cannot be renamed."""
IN_BOTH_PLUGINS = {"Binding", "Gemm", "Values", "_Place"}
"""They mean the same in `cpu_numba` and `ocl`, which may not import each other."""


@functools.cache
def modules():
    """The syntax tree of each file, by a dotted name that ends in `__init__` for a package."""
    return {
        ".".join(path.relative_to(package.parent).with_suffix("").parts): ast.parse(path.read_text(encoding="utf-8"))
        for package in (ROOT / "dnnl_runtime", *ROOT.glob("plugins/*/dnnl_*/"))
        for path in sorted(package.rglob("*.py"))
    }


@functools.cache
def all_nodes():
    return [(name, node) for name, tree in modules().items() for node in ast.walk(tree)]


def nodes(kind):
    return [(name, node) for name, node in all_nodes() if isinstance(node, kind)]


def module_named(name):
    return next((each for each in (name, f"{name}.__init__") if each in modules()), None)


def package_of(module):
    return module.rpartition(".")[0]


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in dir(NAMED_TUPLE)


def test_no_import_closes_a_circle():
    """Imports inside functions count. Those that only a type checker follows do not."""
    imports = defaultdict(set)
    unrun = {each for _, node in nodes(ast.If) if getattr(node.test, "id", "") == "TYPE_CHECKING" for each in node.body}
    for name, node in nodes(ast.Import | ast.ImportFrom):
        parent = getattr(node, "module", None)
        for alias in node.names if node not in unrun else ():
            imports[name] |= {module_named(f"{parent}.{alias.name}") or module_named(parent or alias.name)} - {None}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > 400


def test_private_names_stay_in_their_package():
    owners = defaultdict(set)
    for name, node in nodes(ast.FunctionDef | ast.ClassDef):
        owners[node.name].add(package_of(name))
    for name, node in nodes(ast.Attribute | ast.Name):
        if isinstance(node.ctx, ast.Store):
            owners[getattr(node, "attr", None) or node.id].add(package_of(name))
    reads = [
        (name, node.attr)
        for name, node in nodes(ast.Attribute)
        if is_private(node.attr) and owners[node.attr] and ast.unparse(node.value) not in ("self", "cls", "super()")
    ]
    imports = [
        (name, alias.name)
        for name, node in nodes(ast.ImportFrom)
        for alias in node.names
        if is_private(alias.name) and module_named(node.module)
    ]
    strays = [*imports, *((name, attr) for name, attr in reads if package_of(name) not in owners[attr])]
    assert not strays, strays


def test_nothing_reads_an_annotation_as_text():
    """Annotations are strings until they are evaluated, and one type has many spellings."""
    raw = [name for name, node in nodes(ast.Attribute) if node.attr in ("annotation", "__annotations__")]
    calls = [(name, ast.unparse(node)) for name, node in nodes(ast.Call) if "annotations" in ast.unparse(node.func)]
    assert [*raw, *(call for call in calls if "eval_str=True" not in call[1])] == []


def test_each_class_name_has_one_meaning():
    homes = defaultdict(list)
    for name, node in nodes(ast.ClassDef):
        homes[node.name].append(name)
    for name, packages in PUBLIC_NAMESAKES.items():
        assert {re.match(r"\w+\.\w+", module)[0] for module in homes.pop(name)} == packages
    for name in IN_BOTH_PLUGINS:
        assert sorted(module.partition(".")[0] for module in homes.pop(name)) == ["dnnl_cpu_numba", "dnnl_ocl"]
    assert {name: found for name, found in homes.items() if found[1:]} == {}
