"""Where the service listens, and the note of that in its state folder, for the command line."""

import fcntl
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from stream_anomaly.addresses import LOOPBACK, listen, reachable_at, url_of
from stream_anomaly.errors import InputError

_USUAL_PORT = 9464
_NOTE = "console.address"


@contextmanager
def listening(address: tuple[str, int] | None, folder: Path) -> Iterator[socket.socket]:
    with (folder / _NOTE).open("a+", errors="replace") as note:
        note.seek(0)
        earlier = note.read()
        with listen(address, "metrics") if address else _listen_anywhere(earlier) as listener:
            host, port = listener.getsockname()[:2]
            if (url := reachable_at(host, port)) != earlier:
                note.truncate(0)
                note.write(url)
                note.flush()
            fcntl.flock(note, fcntl.LOCK_EX)  # ends with the process, so a stale note is known as such
            yield listener


def local_url(folder: Path) -> str:
    """That of the running service. After a crash another program may have the port, and gets no token."""
    try:
        with (folder / _NOTE).open() as note:
            try:
                fcntl.flock(note, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return note.read()
    except FileNotFoundError:
        pass
    except OSError as error:
        raise InputError(f"cannot read {folder}: {error.strerror}; is it another user's?") from None
    raise InputError(f"no service is running with the state folder {folder.absolute()}; start it with `run`")


def default_url(listener: socket.socket) -> str:
    """For links, where `console.url` is not set."""
    host, port = listener.getsockname()[:2]
    return url_of(socket.gethostname() if host in LOOPBACK else host, port)


def _listen_anywhere(earlier: str) -> socket.socket:
    """Another instance may have the usual port. Then the last run's keeps the links in its alerts working."""
    for url in (f"//:{_USUAL_PORT}", earlier):
        with suppress(ValueError):
            return listen(("127.0.0.1", urlsplit(url).port or 0), "metrics")
    return listen(("127.0.0.1", 0), "metrics")
