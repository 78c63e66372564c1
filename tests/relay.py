"""A TCP relay on loopback, which can be slow, and can send new connections elsewhere."""

import contextlib
import socket
import threading
import time


class Relay:
    def __init__(self, target, bytes_a_second=1e9):
        self.target, self._rate, self._sockets = target, bytes_a_second, []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
        self.port = self._listener.getsockname()[1]

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        for connection in [self._listener, *self._sockets]:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            connection.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                self._sockets += [near, far := socket.create_connection(("127.0.0.1", self.target))]
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(2**16):
                sink.sendall(data)
                time.sleep(len(data) / self._rate)
            sink.shutdown(socket.SHUT_WR)
