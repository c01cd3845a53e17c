"""chdb_server.py PORT: as much of ClickHouse's HTTP interface as Calor uses, in front of chdb.

chdb is a current ClickHouse without its servers. Statements reach it as they were sent, but for their
data, which goes by way of a file. The cluster `alone` has this instance as its one shard, and `internal`
has it twice, as replicas with internal_replication.

A SET statement stands for the user's profile, and a setting in the URL holds for one request. Rows that are
inserted asynchronously with no wait, or after SYSTEM STOP FETCHES, stay out of sight, as they may for a while on
a real server or on another replica. Only select_sequential_consistency brings the latter.
"""

import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from chdb import session

PORT = int(sys.argv[1])
REPLICA = f"<replica><host>127.0.0.1</host><port>{PORT}</port></replica>"
Path("config.xml").write_text(
    f"""<clickhouse><tcp_port>{PORT}</tcp_port><remote_servers><alone><shard>{REPLICA}</shard></alone>
    <internal><shard><internal_replication>true</internal_replication>{REPLICA * 2}</shard></internal>
    </remote_servers></clickhouse>"""
)
# The inserts that this replica has not fetched yet, or None while it keeps up.
unfetched = None
DATABASE = session.Session("data?config-file=config.xml")


def run(statement):
    form = "RowBinary" if statement.endswith(" FORMAT RowBinary") else "TabSeparated"
    return DATABASE.query(statement, form).bytes()


def insert(statement, rows):
    Path("rows").write_bytes(rows)
    return run(statement.replace(" FORMAT RowBinary", f" FROM INFILE '{Path('rows').resolve()}' FORMAT RowBinary"))


def setting(name):
    return run(f"SELECT value FROM system.settings WHERE name = '{name}'").decode().strip()


def answer(parameters, content_type, body):
    parameters.pop("wait_end_of_query", None)
    query = parameters.pop("query", None)
    structure, form = parameters.pop("wanted_structure", None), parameters.pop("wanted_format", None)
    before = {name: setting(name) for name in parameters}
    try:
        for name, value in parameters.items():
            run(f"SET {name} = {value}")
        return execute(query, structure, form, content_type, body)
    finally:
        for name, value in before.items():
            run(f"SET {name} = {value}")


def execute(query, structure, form, content_type, body):
    global unfetched
    if body == b"SYSTEM STOP FETCHES":
        unfetched = []
        return b""
    if query and not structure:
        if setting("async_insert") == "1" and setting("wait_for_async_insert") == "0":
            return b""
        if unfetched is None:
            return insert(query, body)
        unfetched.append((query, body))
        return b""
    while unfetched and setting("select_sequential_consistency") == "1":
        insert(*unfetched.pop(0))
    if query is None:
        return run(body.decode())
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
