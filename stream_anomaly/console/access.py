"""Who may use the console: whoever has its token, or a credential that was signed with it."""

import hmac
import os
import secrets
import time
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from starlette.datastructures import Headers

from stream_anomaly.addresses import is_loopback
from stream_anomaly.config import ConsoleConfig
from stream_anomaly.disk import sync
from stream_anomaly.errors import InputError

# A link stays in the browser's history, so it has a short-lived code, which is exchanged for a session.
Purpose = Literal["link", "session"]
LIFETIMES: dict[Purpose, int] = {"link": 15 * 60, "session": 30 * 86400}  # seconds


def token_of(settings: ConsoleConfig, folder: Path, make: bool = False) -> str:
    """The config's, or else the state folder's. Only the holder of the folder's lock may `make` one."""
    if settings.token:
        return settings.token.get_secret_value().strip()
    path = folder / "console.token"
    try:
        if make and not path.exists():
            (draft := folder / "console.new").unlink(missing_ok=True)
            with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.write(f"{secrets.token_urlsafe(32)}\n".encode())
                sync(file)
            draft.rename(path)
        token = path.read_text("ascii", "replace").strip()
    except OSError as error:
        raise InputError(f"cannot use the console's token in {path}: {error.strerror}") from None
    if not token:
        raise InputError(f"{path} is empty; delete it, and `run` makes a new token")
    return token


def credential(token: str, purpose: Purpose) -> str:
    return _signed(token, purpose, str(int(time.time()) + LIFETIMES[purpose]))


def admits(token: str, headers: Headers, purpose: Purpose) -> bool:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    expiry = (given := given.strip()).partition(".")[0]
    is_token, is_signed = (
        hmac.compare_digest(given.encode(), right.encode())
        for right in (token, _signed(token, purpose, expiry))
    )
    return scheme.lower() == "bearer" and (is_token or (is_signed and time.time() < int(expiry)))


def foreign(headers: Headers, url: str, on_loopback: bool) -> str | None:
    """Why a request counts as another site's, if it does. `url` is the console's public address."""
    host, public = headers.get("host", "").lower(), urlsplit(url.lower())
    public_host = public.netloc.removesuffix(":443" if public.scheme == "https" else ":80")
    own = (f"http://{host}", f"https://{host}", f"{public.scheme}://{public_host}")
    site = headers.get("sec-fetch-site", "none")
    if headers.get("origin", own[0]).lower() not in own or site not in ("none", "same-origin"):
        return "requests from other origins are refused; behind a proxy, set console.url"
    # Another site can point a name of its own at loopback. On a network, the machine's names are unknown.
    name = (host if host.endswith("]") else host.rpartition(":")[0] or host).strip("[]")
    if on_loopback and name != public.hostname and not is_loopback(name):
        return "this is not the console's host name; behind a proxy, set console.url"
    return None


def _signed(token: str, purpose: Purpose, expiry: str) -> str:
    return f"{expiry}.{hmac.digest(token.encode(), f'{purpose} {expiry}'.encode(), 'sha256').hex()[:32]}"
