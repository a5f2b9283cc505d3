"""A reverse proxy with TLS on loopback. As nginx does by default, it rewrites the host and adds no headers."""

import contextlib
import http.client
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PREFIX = "/tools/translate"


class Forwarder(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if not self.path.startswith(f"{PREFIX}/"):
            return self.send_error(404)
        headers = {name: value for name, value in self.headers.items() if name.lower() != "host"}
        try:
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.server.upstream_port)) as upstream:
                upstream.request(self.command, self.path.removeprefix(PREFIX), body, headers)
                answer = upstream.getresponse()
                content = answer.read()
        except ConnectionError:
            return self.send_error(502)  # a page of HTML
        self.send_response_only(answer.status)
        for name, value in answer.getheaders():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def tls_proxy(upstream_port, folder):
    """Gives the page's address. The certificate is a new one, in `folder`."""
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=localhost".split()
    subprocess.run([*command, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with ThreadingHTTPServer(("127.0.0.1", 0), Forwarder) as proxy:
        proxy.upstream_port = upstream_port
        proxy.socket = context.wrap_socket(proxy.socket, server_side=True, do_handshake_on_connect=False)
        proxy.handle_error = lambda *_: None  # a browser drops connections that it no longer needs
        threading.Thread(target=proxy.serve_forever, args=(0.02,)).start()
        try:
            yield f"https://127.0.0.1:{proxy.server_port}{PREFIX}/"
        finally:
            proxy.shutdown()
