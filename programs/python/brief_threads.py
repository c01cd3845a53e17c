"""Starts one thread after another, as a server does for its requests. Each works for about 3 ms in `handle`."""

import threading
import time


def handle() -> None:
    end = time.thread_time() + 0.003
    while time.thread_time() < end:
        sum(range(500))


for _ in range(400):
    thread = threading.Thread(target=handle)
    thread.start()
    thread.join()
