"""A mock of the W&B server on loopback, and a reader of W&B's offline files. Both give `LoggedRun`s."""

import gzip
import json
import subprocess
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class LoggedRun:
    """A run as the server or an offline file stores it."""

    fields: dict = field(default_factory=dict)
    history: list = field(default_factory=list)
    summary: dict = field(default_factory=dict)
    exit_code: int | None = None
    record_types: set = field(default_factory=set)  # offline only

    @property
    def epochs(self):
        return [step["epoch"] for step in self.history]


class RequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.read_body())
        if self.server.status_code != HTTPStatus.OK:
            response = {"errors": [{"message": "rejected by the test"}]}
        elif self.path.endswith("/file_stream"):
            response = self.server.handle_file_stream(self.path.split("/")[-2], request)
        else:
            response = {"data": self.server.handle_graphql(request["query"], request.get("variables") or {})}
        with suppress(ConnectionError):
            self.send_response(self.server.status_code)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(response).encode())

    def do_PUT(self):
        self.read_body()
        self.send_response(HTTPStatus.OK)
        self.end_headers()

    def read_body(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        self.server.request_bodies.append(body)
        return body

    def log_message(self, *arguments):
        pass


class MockServer(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self):
        super().__init__(("127.0.0.1", 0), RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.status_code = HTTPStatus.OK
        self.runs = defaultdict(LoggedRun)  # by W&B id
        self.views = []
        self.request_bodies = []

    def find_runs(self, record):
        """The runs that are named after `record`, in order of creation."""
        return [run for run in list(self.runs.values()) if run.fields.get("displayName") == record.name]

    def handle_file_stream(self, wandb_id, request):
        run, files = self.runs[wandb_id], request.get("files", {})
        run.history += map(json.loads, files.get("wandb-history.jsonl", {}).get("content", []))
        for line in files.get("wandb-summary.json", {}).get("content", []):
            run.summary = json.loads(line)
        if request.get("complete"):
            run.exit_code = request["exitcode"]
        return {}

    def handle_graphql(self, query, variables):
        if "upsertBucket" in query:
            wandb_id = variables.get("name") or variables["id"]
            fields = self.runs[wandb_id].fields
            fields |= {key: value for key, value in variables.items() if value is not None}
            project = {"name": fields["project"], "entity": {"name": fields.get("entity", "team")}}
            return {"upsertBucket": {"bucket": {"id": wandb_id, "name": wandb_id, "project": project}}}
        if "RunResumeStatus" in query:
            return {"model": {"bucket": self.get_resume_status(variables["name"])}}
        if "createRunFiles" in query:
            files = [{"name": name, "uploadUrl": f"{self.url}/{name}"} for name in variables["files"]]
            return {"createRunFiles": {"runID": variables["run"], "uploadHeaders": [], "files": files}}
        if "upsertView" in query:
            view = variables | {"id": variables.get("id") or str(len(self.views))}
            self.views = [*(other for other in self.views if other["id"] != view["id"]), view]
            return {"upsertView": {"view": view}}
        if "allViews" in query:
            edges = [{"node": view} for view in self.views if view["name"] == variables["viewName"]]
            return {"project": {"allViews": {"edges": edges}}}
        if "viewer" in query:
            return {"viewer": {"id": "1", "entity": "team", "username": "user"}}
        return {}

    def get_resume_status(self, wandb_id):
        if wandb_id not in self.runs:
            return None
        run = self.runs[wandb_id]
        return {
            "id": wandb_id,
            "name": wandb_id,
            "config": run.fields.get("config", "{}"),
            "wandbConfig": '{"t": 1}',
            "summaryMetrics": json.dumps(run.summary),
            "historyLineCount": len(run.history),
            "historyTail": json.dumps([json.dumps(step) for step in run.history[-1:]]),
            "eventsLineCount": 0,
            "eventsTail": "[]",
            "logLineCount": 0,
        }


def read_offline_runs(directory):
    """The offline runs in `directory/wandb`, decoded by W&B's own `wandb leet inspect`."""
    return [read_offline_run(path) for path in sorted(directory.glob("wandb/offline-run-*/*.wandb"))]


def read_offline_run(path):
    from wandb.util import get_core_path

    command = [get_core_path(), "leet", "inspect", "--no-observability", "--json", "--run-file", path]
    run = LoggedRun()
    for entry in map(json.loads, subprocess.check_output(command).splitlines()):
        run.record_types.add(entry["type"])
        run.fields |= entry.get("run", {})
        run.summary |= entry.get("summary", {}).get("update", {})
        if "history" in entry:
            run.history.append(entry["history"]["item"])
        run.exit_code = entry.get("exit", {}).get("exit_code", run.exit_code)
    return run
