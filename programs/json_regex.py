"""A Python workload: JSON, regular expressions and recursion. An argument gives the number of rounds."""

import json
import re
import sys


def fib(n: int) -> int:
    return n if n < 2 else fib(n - 1) + fib(n - 2)


def tree(depth: int) -> dict[str, object]:
    kids = [tree(depth - 1) for _ in range(2)] if depth else []
    return {"id": depth, "name": f"user{depth}@example.com", "kids": kids}


def main() -> None:
    users = tree(11)
    address = re.compile(r"(\w+)@(\w+)\.com")
    total = 0
    for _ in range(int(sys.argv[1]) if len(sys.argv) > 1 else 90):
        text = json.dumps(users)
        json.loads(text)
        total += len(address.findall(text)) + len(address.sub(lambda match: match.group(2), text)) + fib(25)
    print(total)


main()
