"""The addresses that servers listen on, and their tokens."""

import re
import socket
from ipaddress import ip_address

from stream_anomaly.errors import InputError

LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}  # for each address that means all of the machine's


def parse_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not (port.isdecimal() and int(port) < 65536):
        raise InputError("write it as a port or as host:port, such as 0.0.0.0:9464")
    return host.strip("[]") or "127.0.0.1", int(port)


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def fits_a_header(token: str) -> bool:
    return bool(re.fullmatch(r"\s*[!-~][ -~]*\s*", token))


def url_of(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def reachable_at(host: str, port: int) -> str:
    """The URL on this machine."""
    return url_of(LOOPBACK.get(host, host), port)


def listen(address: tuple[str, int], setting: str) -> socket.socket:
    host, port = address
    try:
        if ":" in host:
            return socket.create_server(address, family=socket.AF_INET6, dualstack_ipv6=host == "::")
        return socket.create_server(address)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise InputError(f"{setting}: cannot listen on {host}:{port}: {cause}") from None
