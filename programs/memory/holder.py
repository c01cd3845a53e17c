"""Holds 64 MB in floats, which come from Python's own pools, and then 40 MB more in one block."""

import array


def leak() -> list[float]:
    # A float takes 32 bytes of a pool, and 8 in the list.
    return (array.array("d", [0.0]) * 1_600_000).tolist()


def spike() -> bytes:
    return b"x" * 40_000_000


kept = leak()
more = spike()
