"""A gRPC channel whose uploads are slow."""

import socket
import threading
import time
from contextlib import contextmanager, suppress

import grpc


@contextmanager
def slow_channel(port, rate):
    """A gRPC channel to this port on loopback that uploads `rate` bytes a second."""

    def relay(listener):
        with suppress(OSError), listener.accept()[0] as near, socket.create_connection(("127.0.0.1", port)) as far:
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=_copy, args=(far, near, float("inf")), daemon=True).start()
            _copy(near, far, rate)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=relay, args=[listener], daemon=True).start()
        with grpc.insecure_channel(f"127.0.0.1:{listener.getsockname()[1]}") as channel:
            yield channel


def _copy(source, target, rate):
    with suppress(OSError):
        while piece := source.recv(2**16):
            target.sendall(piece)
            time.sleep(len(piece) / rate)
