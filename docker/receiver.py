"""A webhook receiver for the demo: it checks each alert's signature and prints it.

ALERT_SECRET=... python receiver.py HOST:PORT
"""

import os
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

from standardwebhooks import Webhook, WebhookVerificationError

verifier = Webhook(os.environ["ALERT_SECRET"])


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        try:
            alert = verifier.verify(self.rfile.read(int(self.headers["content-length"])), dict(self.headers))
            print(alert["time"], alert["status"], alert["severity"], repr(alert["message"]), flush=True)
            self.send_response_only(204)
        except WebhookVerificationError:
            self.send_response(401)
        self.end_headers()


if __name__ == "__main__":
    host, _, port = sys.argv[1].rpartition(":")
    HTTPServer((host, int(port)), Handler).serve_forever()
