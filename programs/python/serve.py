"""Runs the standard library's web server on loopback for three seconds, while a second process fetches a page."""

import http.server
import multiprocessing
import time
import urllib.request


def fetch(port: int) -> None:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    end = time.monotonic() + 3
    while time.monotonic() < end:
        direct.open(f"http://127.0.0.1:{port}/").read()


class Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


if __name__ == "__main__":
    server = http.server.HTTPServer(("127.0.0.1", 0), Quiet)
    server.timeout = 0.1
    client = multiprocessing.Process(target=fetch, args=(server.server_port,))
    client.start()
    while client.is_alive():
        server.handle_request()
