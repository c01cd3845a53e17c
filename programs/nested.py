def inner() -> int:
    total = 0
    for step in range(1_000_000):
        total += step * step
    return total


def outer() -> None:
    for _ in range(8):
        inner()


outer()
