"""What the import contracts in pyproject.toml cannot say."""

import ast
from graphlib import TopologicalSorter

import grimp

from tests.support.servers import ROOT


def test_no_files_import_each_other_in_a_circle():
    graph = grimp.build_graph("chatkeep", cache_dir=None)  # With those for TYPE_CHECKING.
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports)


def test_nothing_outside_a_turn_assigns_to_it():
    def owners(target):
        while isinstance(target, ast.Attribute | ast.Subscript):
            target = target.value
            yield getattr(target, "attr", None) or getattr(target, "id", None)

    found = [
        f"{file.name}:{node.lineno}"
        for file in (ROOT / "chatkeep").rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text("utf-8")))
        if isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)
        and {"turn", "_turn", "base"} & set(owners(node))
        and isinstance(node, ast.Attribute)
    ]
    assert found == []
