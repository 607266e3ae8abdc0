"""Just enough of the Hub's HTTP API, on loopback, for the real client to push and load."""

import base64
import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class StandInHub(ThreadingHTTPServer):
    """It refuses `denied/...`, drops the upload of `dropped/...`, and has no storage left for `full/...`.

    The files of a revision other than the latest are those of `ID@REVISION` in `repos`.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.private, self.commits = {}, {}, []

    def sha(self, repo):
        return hashlib.sha1(repr(self.repos[repo]).encode()).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, content, status=200, **headers):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), "Content-Type": "application/json", **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def entries(self, repo):
        files = self.server.repos[repo].items()
        return [{"type": "file", "path": n, "size": len(c), "oid": hashlib.sha1(c).hexdigest()} for n, c in files]

    def do_POST(self):
        hub, path, body = self.server, urlsplit(self.path).path, self.rfile.read(int(self.headers["Content-Length"]))
        if path == "/api/validate-yaml":
            is_wrong = b"license: whatever" in body
            return self.reply({"errors": [{"message": "license is not valid"}] * is_wrong}, 400 if is_wrong else 200)
        if path == "/api/repos/create":
            request = json.loads(body)
            repo = f"{request['organization']}/{request['name']}"
            if repo.startswith("denied/"):
                return self.reply({"error": "You don't have the rights"}, 403)
            hub.repos.setdefault(repo, {})
            hub.private.setdefault(repo, bool(request.get("private") or request.get("visibility") == "private"))
            return self.reply({"url": f"{hub.url}/{repo}"})
        repo, action = re.match(r"/api/\w+/([^/]+/[^/]+)/([\w-]+)", path).groups()
        if repo.startswith("dropped/"):
            return None
        if repo.startswith("full/"):
            return self.reply({"error": "Private repository storage limit reached"}, 403)
        if action == "paths-info":
            return self.reply([entry for entry in self.entries(repo) if entry["path"] in unquote(body.decode())])
        if action == "preupload":
            files = json.loads(body)["files"]
            return self.reply(
                {"files": [{"path": f["path"], "uploadMode": "regular", "shouldIgnore": False} for f in files]}
            )
        parts = [json.loads(line) for line in body.splitlines()]
        files = {p["value"]["path"]: base64.b64decode(p["value"]["content"]) for p in parts if p["key"] == "file"}
        hub.repos[repo].update(files)
        for part in parts:
            if part["key"] == "deletedFile":
                del hub.repos[repo][part["value"]["path"]]
        hub.commits.append((repo, files))
        return self.reply({"commitOid": hub.sha(repo), "commitUrl": f"{hub.url}/{repo}/commit/{hub.sha(repo)}"})

    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        found = re.match(r"(/api/\w+|/datasets)?/([^/]+/[^/]+)(?:/(\w+)/([^/]+)/?(.*))?", path)
        if not found or found[2] not in hub.repos:
            return self.reply({}, 404, X_Error_Code="RepoNotFound")
        _, repo, action, revision, name = found.groups()
        tagged = (key for key in hub.repos if key.startswith(f"{repo}@"))
        repo = next((key for key in tagged if revision in (key.partition("@")[2], hub.sha(key))), repo)
        files = hub.repos[repo]
        if action in (None, "revision"):
            siblings = [{"rfilename": name} for name in files]
            return self.reply(
                {"id": repo, "sha": hub.sha(repo), "private": hub.private.get(repo), "siblings": siblings}
            )
        if action == "tree" and not name:
            return self.reply(self.entries(repo))
        if action != "resolve" or name not in files:
            return self.reply({}, 404, X_Error_Code="EntryNotFound", X_Repo_Commit=hub.sha(repo))
        return self.reply(files[name], ETag=f'"{hashlib.sha1(files[name]).hexdigest()}"', X_Repo_Commit=hub.sha(repo))

    do_HEAD = do_GET
