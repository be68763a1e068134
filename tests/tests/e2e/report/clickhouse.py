"""Serves ClickHouse's engine on loopback, to the Collector's exporter and to the report.

It prints its port, and then serves until its standard input closes. It makes no table.
"""

import base64
import json
import struct
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from chdb.session import Session

folder, user, password = sys.argv[1:]
session = Session(f"{folder}/data")


def varint(number: int) -> bytes:
    low, high = number & 127, number >> 7
    return bytes([low | 128]) + varint(high) if high else bytes([low])


def string(text: str) -> bytes:
    return varint(len(text.encode())) + text.encode()


def native(query: str) -> bytes:
    """Answers in the revision of Native that the exporter asks for, which only a server writes."""
    text = session.query(query, "JSONCompact").bytes()
    if not text:
        return b""
    result = json.loads(text)
    columns, rows = result["meta"], result["data"]
    encoders = {"String": string, "UInt32": struct.Struct("<I").pack}
    block_info = b"\x01\x00\x02\xff\xff\xff\xff\x00"
    block = block_info + varint(len(columns)) + varint(len(rows))
    for index, column in enumerate(columns):
        block += string(column["name"]) + string(column["type"]) + b"\x00"
        block += b"".join(encoders[column["type"]](row[index]) for row in rows)
    return block


def answer(settings: dict[str, str], body: bytes) -> bytes:
    session.query(f"USE `{settings.get('database', 'default')}`")
    if insert := settings.get("query"):
        rows = Path(folder, "rows")
        rows.write_bytes(body)
        session.query(insert.replace("FORMAT", f"FROM INFILE '{rows}' FORMAT"))
        return b""
    if settings.get("default_format") == "Native":
        return native(body.decode())
    values = {
        name.removeprefix("param_"): value
        for name, value in settings.items()
        if name.startswith("param_")
    }
    return session.query(body.decode(), params=values).bytes()


class Front(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.body()
        basic = "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()
        given = self.headers["X-ClickHouse-User"], self.headers["X-ClickHouse-Key"]
        if given != (user, password) and self.headers["Authorization"] != basic:
            return self.reply(403, b"Code: 516. Authentication failed")
        settings = dict(parse_qsl(urlsplit(self.path).query))
        # A server would then answer before it has written the rows.
        if "query" in settings and settings.get("wait_for_async_insert") != "1":
            return self.reply(400, b"This insert does not wait for its rows")
        try:
            return self.reply(200, answer(settings, body))
        except RuntimeError as error:
            return self.reply(500, str(error).encode())

    def body(self) -> bytes:
        if length := self.headers["Content-Length"]:
            return self.rfile.read(int(length))
        body = b""
        while length := int(self.rfile.readline(), 16):
            body += self.rfile.read(length + 2)[:-2]
        self.rfile.readline()
        return body

    def reply(self, status: int, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


server = HTTPServer(("127.0.0.1", 0), Front)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(server.server_port, flush=True)
sys.stdin.read()
