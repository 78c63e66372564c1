"""An upstream for the sidecar's tests, which records exactly what reaches it."""

import contextlib
import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

ZIPPED = gzip.compress(b"a compressed reply")


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def __getattr__(self, name):
        if name.startswith("do_"):
            return self.answer
        raise AttributeError(name)

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(
            ConnectionError, ValueError
        ):  # Some tests hang up before the reply ends.
            super().handle()

    def read_body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def begin(self, status, *headers):
        self.send_response(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()

    def answer(self):
        target = self.requestline.split()[1]
        if target == "/deaf":
            self.close_connection = self.server.release.wait(120)
            return
        seen = SimpleNamespace(
            method=self.command, target=target, headers=self.headers, body=self.read_body()
        )
        self.server.seen.append(seen)
        if target == "/dies":
            self.close_connection = True
        elif target == "/hangs":
            self.server.release.wait(60)
        elif target in ("/streams", "/breaks-off"):
            self.begin(200, ("Transfer-Encoding", "chunked"))
            self.wfile.write(b"5\r\nfirst\r\n")
            self.close_connection = True
            if target == "/streams" and self.server.release.wait(60):
                self.wfile.write(b"4\r\nlast\r\n0\r\n\r\n")
        elif target in ("/drips", "/floods"):  # without end
            self.begin(200, ("Connection", "close"))
            while not self.server.release.wait(0.1 * (target == "/drips")):
                self.wfile.write(bytes(1 if target == "/drips" else 2**16))
        elif target == "/redirects":
            self.begin(
                307,
                ("Location", "/elsewhere"),
                ("Set-Cookie", "a=1"),
                ("Set-Cookie", "b=2"),
                ("X-OOD-Verdict", "forged"),
                ("Content-Encoding", "gzip"),
                ("Content-Length", len(ZIPPED)),
            )
            self.wfile.write(ZIPPED)
        else:
            reply = json.dumps({"model_name": "m", "outputs": []}).encode()
            self.begin(200, ("Content-Length", len(reply)))
            self.wfile.write(b"" if self.command == "HEAD" else reply)


class Classifier(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.seen, self.release = [], threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def server_close(self):
        """Or the thread would go on polling the descriptor, whichever socket has it next."""
        self.shutdown()
        super().server_close()
