"""Tell systemd that the node is ready, alive or stopping."""

import contextlib
import os
import socket


def notify(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link, contextlib.suppress(OSError):
            name = "\0" + address[1:] if address.startswith("@") else address
            link.sendto(state.encode(), socket.MSG_DONTWAIT, name)
