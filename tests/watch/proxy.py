"""A reverse proxy as sites have them: under a path, with a password of its own, and with an error page."""

import base64
import http.client
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PREFIX = "/hpc/rota/"
CREDENTIALS = {"username": "site", "password": "word"}
AUTHORIZATION = "Basic " + base64.b64encode(b"site:word").decode()


class Relay(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.headers["Authorization"] != AUTHORIZATION:
            self.answer(401, [("WWW-Authenticate", 'Basic realm="site"')], b"<h1>Who are you?</h1>")
        elif not self.path.startswith(PREFIX):
            self.server.strays.append(self.path)
            self.answer(404, [], b"<h1>Not found</h1>")
        elif self.server.failure:
            self.answer(self.server.failure, [], b"<h1>The proxy has failed</h1>")
        else:
            upstream = http.client.HTTPConnection(self.server.upstream, timeout=60)
            upstream.request(self.command, "/" + self.path.removeprefix(PREFIX), headers=dict(self.headers))
            response = upstream.getresponse()
            self.answer(response.status, response.getheaders(), response.read())

    do_POST = do_GET

    def answer(self, status, headers, body):
        # The page gives up the requests of a view that it has left.
        with suppress(ConnectionError):
            self.send_response_only(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)


@contextmanager
def proxy(upstream):
    """While the server's `failure` is a status, it answers with that. `strays` are the paths outside its prefix."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Relay)
    server.upstream, server.failure, server.strays = upstream, None, []
    server.url = f"http://127.0.0.1:{server.server_port}{PREFIX}"
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
