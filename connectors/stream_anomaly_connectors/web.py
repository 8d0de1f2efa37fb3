"""How to reach a service over HTTP. No message here quotes an address or a header, as both can be secret."""

import logging
import re
import ssl
from typing import Annotated, Self

import httpx
from pydantic import AfterValidator, Field, SecretStr, model_validator

from stream_anomaly.errors import InputError
from stream_anomaly.settings import Settings
from stream_anomaly_connectors.kafka.connection import Tls

logging.getLogger("httpx").setLevel(logging.WARNING)  # it would log each URL


def _web_address(url: SecretStr) -> SecretStr:
    try:
        parts = httpx.URL(url.get_secret_value().strip())
    except httpx.InvalidURL:
        parts = httpx.URL()
    if parts.scheme not in ("http", "https") or not parts.host:
        raise ValueError("must be a web address that starts with https:// or http://")
    return SecretStr(str(parts))


def _one_line_each(headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
    for name, value in headers.items():
        text = value.get_secret_value().strip()
        if not (re.fullmatch(r"[\w-]+", name, re.ASCII) and text.isascii() and text.isprintable()):
            raise ValueError(f"{name!r} needs a name without spaces and a value of one line of ASCII")
    return headers


WebAddress = Annotated[SecretStr, AfterValidator(_web_address)]
Headers = Annotated[dict[str, SecretStr], AfterValidator(_one_line_each)]


class WebService(Settings):
    username: str | None = None
    password: SecretStr | None = None
    token: SecretStr | None = None
    headers: Headers = Field(default_factory=dict)
    tls: Tls = Tls()

    def client(self, timeout: float) -> httpx.Client:
        token = (
            {"authorization": SecretStr(f"Bearer {self.token.get_secret_value().strip()}")}
            if self.token
            else {}
        )
        client = make_client(_one_line_each(token) | self.headers, self.tls, timeout)
        if self.username:
            client.auth = self.username, self.password.get_secret_value() if self.password else ""
        return client

    @model_validator(mode="after")
    def _client_can_be_made(self) -> Self:
        """So that a wrong file or proxy shows at the start."""
        if (self.password and not self.username) or (self.token and self.username):
            raise ValueError("give a `username` and its `password`, or else a `token`")
        self.client(1).close()
        return self


def make_client(headers: dict[str, SecretStr], tls: Tls, timeout: float) -> httpx.Client:
    sent = httpx.Headers({"user-agent": "stream-anomaly"})
    sent.update({name: value.get_secret_value().strip() for name, value in headers.items()})
    try:
        trusted = ssl.create_default_context(cafile=tls.ca) if tls.ca else httpx.create_ssl_context()
    except OSError:
        raise InputError(f"{'ca' if tls.ca else 'SSL_CERT_FILE'} names no file of PEM certificates") from None
    try:
        if tls.certificate:
            trusted.load_cert_chain(
                tls.certificate, tls.key, tls.password.get_secret_value() if tls.password else ""
            )
    except OSError:
        raise InputError(
            "`certificate` and `key` must be a pair of PEM files, with the key's `password`"
        ) from None
    try:
        return httpx.Client(headers=sent, timeout=timeout, verify=trusted)
    except (ValueError, httpx.InvalidURL):
        raise InputError(
            "HTTP_PROXY, HTTPS_PROXY and ALL_PROXY must be http://, https://, socks5:// or socks5h:// "
            "addresses, and NO_PROXY a list of hosts"
        ) from None


def public(url: SecretStr) -> str:
    """Without a password, and without the path and query, which may hold a key."""
    parts = httpx.URL(url.get_secret_value())
    return f"{parts.scheme}://{parts.netloc.decode()}"


def cause_of(error: httpx.HTTPError) -> str:
    if isinstance(error, httpx.TimeoutException):
        return "no reply in time"
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return "its certificate is not trusted; `ca` can name your own authority"
    if "CERTIFICATE_REQUIRED" in str(error):
        return "it wants a client's `certificate`"
    if isinstance(error, httpx.ProxyError):
        return "the proxy did not connect us"
    return "cannot connect" if isinstance(error, httpx.ConnectError) else f"no reply ({type(error).__name__})"
