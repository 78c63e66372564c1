"""The image's health check. It fails unless /readyz answers 200."""

import http.client
import os
import sys

connection = http.client.HTTPConnection("127.0.0.1", int(os.environ["OODGATE_PORT"]), timeout=4)
connection.request("GET", "/readyz")
sys.exit(connection.getresponse().status != 200)
