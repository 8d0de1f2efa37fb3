"""The console's page, with its scripts and styles. They are the same for all, and hold no data."""

import base64
import gzip
import hashlib
import json
from functools import cache
from importlib.resources import files
from string import Template
from typing import NamedTuple

_ASSETS = files("stream_anomaly.ui") / "assets"
_TYPES = {"js": "text/javascript", "css": "text/css"}
_POLICY = (
    "default-src 'none'; script-src 'self' 'sha256-{}'; style-src 'self'; "
    "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)


class File(NamedTuple):
    content: bytes
    zipped: bytes
    headers: dict[str, str]


@cache
def served() -> dict[str, File]:
    """By path. Links are relative, so a proxy may serve the console below a path of its own."""
    contents = {
        file.name: file.read_bytes()
        for folder in (_ASSETS, _ASSETS / "console")
        for file in folder.iterdir()
        if file.name.endswith((".js", ".css"))
    }
    paths = {name: f"assets/{hashlib.sha256(own).hexdigest()[:12]}/{name}" for name, own in contents.items()}
    scripts = {name.removesuffix(".js"): f"./{path}" for name, path in paths.items() if name.endswith(".js")}
    imports = json.dumps({"imports": scripts}, sort_keys=True)
    page = Template((_ASSETS / "console/console.html").read_text("utf-8")).substitute(
        {name.replace(".", "_"): path for name, path in paths.items()}, imports=imports
    )
    policy = _POLICY.format(base64.b64encode(hashlib.sha256(imports.encode()).digest()).decode())
    own = {"content-security-policy": policy, "referrer-policy": "same-origin", "cache-control": "no-cache"}
    return {"/": _file(page.encode(), "text/html", own)} | {
        f"/{path}": _file(
            contents[name], _TYPES[name.rpartition(".")[2]], {"cache-control": "max-age=31536000, immutable"}
        )
        for name, path in paths.items()
    }


def _file(content: bytes, kind: str, headers: dict[str, str]) -> File:
    usual = {"content-type": f"{kind}; charset=utf-8", "x-content-type-options": "nosniff"}
    return File(content, gzip.compress(content, 3), usual | {"vary": "accept-encoding"} | headers)
