"""A web server on the loopback interface that delays each request, as a far one would."""

import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


class _Handler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def send_head(self):
        time.sleep(self.server.delay)
        return super().send_head()

    def copyfile(self, source, _):
        self.connection.sendfile(source)

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 4096


@contextmanager
def serving(folder, delay):
    """Serve a folder from a process of its own, and give its URL. ``delay`` is in seconds."""
    command = [sys.executable, "-m", __name__, str(folder), str(delay)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}"
        finally:
            process.terminate()


if __name__ == "__main__":
    with _Server(("127.0.0.1", 0), partial(_Handler, directory=sys.argv[1])) as server:
        server.delay = float(sys.argv[2])
        print(server.server_port, flush=True)
        server.serve_forever()
