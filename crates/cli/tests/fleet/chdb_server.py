"""chdb_server.py PORT: as much of ClickHouse's HTTP interface as Calor uses, in front of chdb.

chdb is a current ClickHouse without its servers. Statements reach it as they were sent, but for their
data, which goes by way of a file. The cluster `alone` has this instance as its one shard.
"""

import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from chdb import session

PORT = int(sys.argv[1])
Path("config.xml").write_text(
    f"""<clickhouse><tcp_port>{PORT}</tcp_port><remote_servers><alone><shard><replica>
    <host>127.0.0.1</host><port>{PORT}</port></replica></shard></alone></remote_servers></clickhouse>"""
)
DATABASE = session.Session("data?config-file=config.xml")


def run(statement):
    form = "RowBinary" if statement.endswith(" FORMAT RowBinary") else "TabSeparated"
    return DATABASE.query(statement, form).bytes()


def insert(statement, rows):
    Path("rows").write_bytes(rows)
    return run(statement.replace(" FORMAT RowBinary", f" FROM INFILE '{Path('rows').resolve()}' FORMAT RowBinary"))


def answer(parameters, content_type, body):
    parameters.pop("wait_end_of_query", None)
    query = parameters.pop("query", None)
    structure, form = parameters.pop("wanted_structure", None), parameters.pop("wanted_format", None)
    for name, value in parameters.items():
        run(f"SET {name} = {value}")
    if query is None:
        return run(body.decode())
    if structure is None:
        return insert(query, body)
    boundary = content_type.split("boundary=")[1].encode()
    run("DROP TEMPORARY TABLE IF EXISTS wanted")
    run(f"CREATE TEMPORARY TABLE wanted ({structure})")
    insert(f"INSERT INTO wanted FORMAT {form}", body.split(b"\r\n\r\n", 1)[1].split(b"\r\n--" + boundary)[0])
    return run(query)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        try:
            status, result = 200, answer(dict(parse_qsl(urlsplit(self.path).query)), self.headers["Content-Type"], body)
        except RuntimeError as error:
            status, result = 500, str(error).encode()
        self.send_response(status)
        self.send_header("Content-Length", len(result))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(result)


HTTPServer(("127.0.0.1", PORT), Handler).serve_forever()
