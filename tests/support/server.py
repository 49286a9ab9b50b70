"""A local HTTP server for one file."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer


class Handler(BaseHTTPRequestHandler):
    """/whole serves the file. Each other route misbehaves in the way that its name says."""

    def handle(self):
        # Some tests kill the client.
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.server.starts.append(start)
        route, is_first = self.path.rpartition("/")[2], len(self.server.starts) == 1
        if route in ("absent", "broken"):
            return self.answer(404 if route == "absent" else 500)
        if route == "busy" and is_first:
            return self.answer(429, {"Retry-After": 1})
        is_old = route == "replaced" and is_first
        content = self.server.content
        content, tag = (content[::-1], '"old"') if is_old else (content, f'"{self.server.version}"')
        if route == "no-range" or self.headers.get("If-Range", tag) != tag:
            start = 0
        if start >= len(content):
            return self.answer(416, {"Content-Range": f"bytes */{len(content)}"})
        headers = {"dated": {"Last-Modified": tag}, "unversioned": {}}.get(route, {"ETag": tag})
        if start:
            start += 100 if route == "wrong-range" else 0
            end = min(start + 60_000, len(content)) if route == "short-range" else len(content)
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(content)}"
            content = content[start:end]
        is_cut = is_old or route in ("cut", "dated", "unversioned")
        cut = 40_000 if is_cut else 0 if route == "no-body" else None
        return self.answer(206 if start else 200, headers, content, cut)

    def answer(self, status, headers=None, body=b"", cut=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body[:cut])

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(content):
    """The server's `starts` holds the first byte that each request asked for."""
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.content, server.version, server.starts = content, "new", []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
