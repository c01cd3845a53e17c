"""Two threads that compete for the GIL, one that sleeps, and a forked child.

Usage: workers.py SECONDS
"""

import os
import sys
import threading
import time

SECONDS = float(sys.argv[1])


def spin() -> None:
    end = time.thread_time() + SECONDS
    while time.thread_time() < end:
        for _ in range(10_000):
            pass


def nap() -> None:
    time.sleep(2 * SECONDS)


def child() -> None:
    spin()
    os._exit(0)


def main() -> None:
    if os.fork() == 0:
        child()
    os.wait()
    work = {"a spinner with a long name": spin, "spinner ж": spin, "sleeper": nap}
    threads = [threading.Thread(target=target, name=name) for name, target in work.items()]
    for thread in threads:
        thread.start()
    print("ready", flush=True)
    for thread in threads:
        thread.join()


main()
