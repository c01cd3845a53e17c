"""Parses and prints a part of Python's own library, and sends it through JSON. Nearly every step allocates."""

import ast
import json
import os
from pathlib import Path

for path in sorted(Path(os.__file__).parent.glob("*.py"))[::3]:
    tree = ast.parse(path.read_bytes())
    nodes = [{"kind": type(node).__name__, "line": getattr(node, "lineno", 0)} for node in ast.walk(tree)]
    assert len(json.loads(json.dumps(nodes))) == len(nodes)
    ast.unparse(tree)
