"""Spends three quarters of its time under `heavy`, and one under `light`.

Usage: split.py SECONDS
"""

import sys
import time


def spin(steps: int) -> int:
    total = 0
    for step in range(steps):
        total += step * step
    return total


def heavy() -> None:
    spin(9000)


def light() -> None:
    spin(3000)


def main() -> None:
    print("ready", flush=True)
    end = time.process_time() + float(sys.argv[1])
    while time.process_time() < end:
        heavy()
        light()


main()
