"""The package has no import circle, and each class has a name of its own."""

import ast
import re
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

import amp_cli


def test_no_import_circle():
    """Imports inside functions count, and so do those for type checking."""
    graph = grimp.build_graph("amp_cli", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    del imports["amp_cli"]  # it holds the version, and re-exports the public names on first use
    assert len(list(TopologicalSorter(imports).static_order())) == len(graph.modules)


def test_one_class_to_a_name():
    places = defaultdict(list)
    root = Path(amp_cli.__file__).parent
    for path in root.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ClassDef):
                places[node.name].append(path.relative_to(root).as_posix())
    assert {name: files for name, files in places.items() if len(files) > 1} == {}


def test_programs_are_looked_up_in_one_place():
    """shutil.which looks in the current folder on Windows, and that may be a stranger's."""
    sources = Path(amp_cli.__file__).parent.rglob("*.py")
    lookup = re.compile(rb"shutil\.which|from shutil import .*which|get_exec_path")
    assert [path.name for path in sources if lookup.search(path.read_bytes())] == ["which.py"]
