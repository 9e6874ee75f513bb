"""Servers on loopback for the trackers' clients, and readers of what those clients stored."""

import asyncio
import gzip
import json
import socket
import sqlite3
import struct
import threading
from collections import defaultdict
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def stored_points(run_dir, members=False):
    """Each series in a run's database, as sorted pairs of step and value."""
    query = "SELECT name, member, env_steps, value FROM points JOIN series ON series = id ORDER BY env_steps, value"
    series = defaultdict(list)
    with closing(sqlite3.connect(run_dir / "run.sqlite")) as database:
        for name, member, step, value in database.execute(query):
            series[f"{name}/member-{member}" if members and member >= 0 else name].append((step, value))
    return series


def wandb_points(rows):
    series = defaultdict(list)
    for row in rows:
        for name in row.keys() - {"env_steps", "seconds", "_step", "_runtime", "_timestamp"}:
            series[name].append((row["env_steps"], row[name]))
    return {name: sorted(points) for name, points in series.items()}


def wandb_records(folder):
    """The records of an offline run by kind. Its file is in LevelDB's log format, after a header of 7 bytes."""
    from wandb.proto.wandb_internal_pb2 import Record

    (path,) = folder.glob("*.wandb")
    data, at, pending, records = path.read_bytes(), 7, b"", defaultdict(list)
    while at < len(data):
        if (left := -at % 32768) and left < 7:
            at += left
        _, length, kind = struct.unpack_from("<IHB", data, at)
        pending += data[at + 7 : at + 7 + length]
        at += 7 + length
        if kind in (1, 4):  # a whole record, or the last piece of one
            record, pending = Record.FromString(pending), b""
            records[record.WhichOneof("record_type")].append(getattr(record, record.WhichOneof("record_type")))
    return records


def wandb_values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


class Gate:
    """A relay in front of a server. Its `state` is up, down (it hangs up) or hung (it never answers)."""

    def __init__(self, port, state):
        self.state, self._port = state, port
        listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self._closed = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=(self._serve(listener),), daemon=True)
        self._thread.start()

    def close(self):
        self._closed.set()
        self._thread.join()

    async def _serve(self, listener):
        server = await asyncio.start_server(self._relay, sock=listener)
        await asyncio.to_thread(self._closed.wait)
        server.close()

    async def _relay(self, reader, writer):
        with closing(writer), suppress(ConnectionError, asyncio.CancelledError):
            if self.state == "hung":
                await reader.read()
            elif self.state == "up":
                answers, requests = await asyncio.open_connection("127.0.0.1", self._port)
                await asyncio.gather(self._copy(reader, requests), self._copy(answers, writer))

    async def _copy(self, reader, writer):
        with closing(writer):
            while (data := await reader.read(65536)) and self.state == "up":
                writer.write(data)


class WandbStandIn(ThreadingHTTPServer):
    """As much of W&B's server, which cannot run here, as its client needs to write and resume one run."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _WandbHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.run, self.rows, self.files, self.exit_codes = None, [], {}, []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def answer(self, query, variables):
        if "upsertBucket" in query:
            project = {"name": variables["project"], "entity": {"name": "team"}}
            self.run = {"id": "1", "name": variables["name"], "displayName": "run", "project": project}
            return {"upsertBucket": {"bucket": self.run, "inserted": True}}
        if "historyLineCount" in query:
            last = json.dumps(self.rows[-1] if self.rows else {})
            counts = {"historyLineCount": len(self.rows), "logLineCount": 0, "eventsLineCount": 0}
            tails = {"historyTail": json.dumps([last]), "eventsTail": "[]", "summaryMetrics": last, "config": "{}"}
            return {"model": {"bucket": self.run and self.run | counts | tails | {"wandbConfig": '{"t": 1}'}}}
        if "createRunFiles" in query:
            files = [{"name": name, "uploadUrl": f"{self.url}/{name}"} for name in variables["files"]]
            return {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": files}}
        return {"viewer": {"id": "1", "entity": "team", "username": "me", "flags": "{}"}}


class _WandbHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._reply({})

    def do_PUT(self):
        self.server.files[self.path[1:]] = self._body()
        self._reply({})

    def do_POST(self):
        request = json.loads(self._body())
        if "query" in request:
            self._reply({"data": self.server.answer(request["query"], request.get("variables"))})
            return
        self.server.rows += map(json.loads, request.get("files", {}).get("wandb-history.jsonl", {}).get("content", []))
        if request.get("complete"):
            self.server.exit_codes.append(request["exitcode"])
        self._reply({})

    def log_message(self, *_):
        pass

    def _body(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        return gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body

    def _reply(self, document):
        body = json.dumps(document).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
