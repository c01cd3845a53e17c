"""Does a fixed amount of work under DEPTH distinct callers. Prints the seconds that it took, and how often it stopped.

Usage: cost.py DEPTH
"""

import json
import re
import resource
import sys
import time
from typing import Any


def stops() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw


def encode(step: int) -> None:
    json.loads(json.dumps({"steps": [1, 2, step]}))


def replace() -> None:
    re.sub("a+", "b", "caaat")


def work() -> None:
    start, before = time.perf_counter(), stops()
    for step in range(400_000):
        encode(step)
        replace()
    print("cost", time.perf_counter() - start, stops() - before, flush=True)


def main() -> None:
    depth = int(sys.argv[1])
    callers: dict[str, Any] = {"call0": work}
    for level in range(depth):
        exec(f"def call{level + 1}(): call{level}()", callers)
    callers[f"call{depth}"]()


main()
