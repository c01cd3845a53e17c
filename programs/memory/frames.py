"""Allocates blocks of 40 MB by several paths of calls, which take turns and reuse each other's frames at once."""

import threading

SIZE = 40_000_000
ROUNDS = 20


def block() -> bytes:
    return bytes(SIZE)


def plain() -> None:
    block()


def produce():
    yield block()


def generator() -> None:
    for _ in produce():
        pass


def größe(_: int) -> int:
    return len(block())


def from_c() -> None:
    sorted([0], key=größe)


def deep(depth: int) -> None:
    deep(depth - 1) if depth else block()


def made(name: str) -> None:
    """Each of these functions is freed before the next is made, which may get its addresses."""
    scope = {"block": block}
    exec(f"def {name}(): block()", scope)
    scope.pop(name)()


def main() -> None:
    for _ in range(ROUNDS):
        plain()
        generator()
        from_c()
        deep(300)
        made("one")
        made("two")


main()
worker = threading.Thread(target=plain)
worker.start()
worker.join()
