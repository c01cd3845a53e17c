"""debuginfod_server.py FOLDER [CERTIFICATE KEY]: serves FOLDER/buildid/ID/debuginfo on loopback, on the port in `port`.

Each request's path goes to the file `requests`. If there is a file `token`, a request needs that as its Authorization.
While there is a file `stall`, no request is answered.
"""
import functools
import http.server
import os
import ssl
import sys
import time


class Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        with open("requests", "a") as log:
            print(self.path, file=log)
        while os.path.exists("stall"):
            time.sleep(0.05)
        if os.path.exists("token") and self.headers["Authorization"] != open("token").read().strip():
            self.send_error(401)
        else:
            super().do_GET()

    def log_message(self, *_):
        pass


server = http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=sys.argv[1]))
# A client may hang up before it has its answer.
server.handle_error = lambda *_: None
if len(sys.argv) > 2:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*sys.argv[2:])
    server.socket = context.wrap_socket(server.socket, server_side=True)
with open("port", "w") as file:
    print(server.server_port, file=file)
print("ready", flush=True)
server.serve_forever()
