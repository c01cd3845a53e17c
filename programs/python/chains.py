"""Call chains that alternate within microseconds. No function is ever called by one of another chain.

Usage: chains.py SECONDS
"""

import ctypes
import sys
import time
from typing import Any, Iterator


def a3() -> int:
    return 3


def a2() -> int:
    return a3() + a3()


def a1() -> int:
    return a2()


def b3(step: int, wider: int = 0, frame: int = 0) -> int:
    return step + wider + frame


def b2() -> Iterator[int]:
    yield b3(1)
    yield b3(2)


def b1() -> int:
    return sum(b2())


async def c3() -> int:
    return 3


async def c2() -> int:
    return await c3()


def c1() -> None:
    try:
        c2().send(None)
    except StopIteration:
        pass


class Made:
    def __init__(self) -> None:
        self.value = d2()


def d2() -> int:
    return 2


def d1() -> Made:
    return Made()


def é2(left: int, right: int) -> int:
    return (left > right) - (left < right)


LIBC = ctypes.CDLL(None)
COMPARE = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(é2)
NUMBERS = (ctypes.c_int * 8)()


def é1() -> None:
    LIBC.qsort(NUMBERS, len(NUMBERS), 4, COMPARE)


def fresh(name: str) -> Any:
    """A function whose code and name are freed after its one call, so that the next gets their addresses."""
    names: dict[str, Any] = {}
    exec(f"def {name}():\n for _ in range(2000): pass", names)
    return names.pop(name)


def f1() -> None:
    fresh("f2")()


def g1() -> None:
    fresh("g2")()


def main() -> None:
    end = time.process_time() + float(sys.argv[1])
    while time.process_time() < end:
        for _ in range(400):
            a1()
            b1()
            c1()
            d1()
        for _ in range(8):
            é1()
        f1()
        g1()


main()
