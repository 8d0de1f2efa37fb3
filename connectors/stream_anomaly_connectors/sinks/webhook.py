"""Each alert as the body of a POST, with the headers of Standard Webhooks."""

import base64
import logging
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import msgspec
from pydantic import SecretStr, field_validator
from standardwebhooks.webhooks import Webhook as Signer

from stream_anomaly.alert import FIGURES, Alert
from stream_anomaly_connectors.sinks.http import HttpSink
from stream_anomaly_connectors.sinks.sink import Refused, shortened
from stream_anomaly_connectors.sinks.template import Template, as_source

log = logging.getLogger(__name__)

_DETAILS = (*FIGURES, "direction", "contributions", "row", "causes")


class Webhook(HttpSink):
    secret: SecretStr | None = None
    template: SecretStr | None = None  # some receivers want their key in the body

    def send(self, alerts: Sequence[Alert]) -> None:
        for alert in alerts:
            body, now = self._body(alert), datetime.now(UTC)
            headers = {"webhook-id": alert.id, "webhook-timestamp": str(int(now.timestamp()))}
            if self.secret is not None:
                signer = Signer(_key(self.secret))
                headers["webhook-signature"] = signer.sign(alert.id, now, body.decode())
            self.post(body, headers)

    def check(self, samples: Sequence[Alert]) -> None:
        if self._template:
            self._template.check(samples)

    def _body(self, alert: Alert) -> bytes:
        """An alert that the template fails on still goes out, in the bare shape tried at the start."""
        if not self._template:
            return alert.to_json()
        try:
            return self._template.render(alert)
        except ValueError as error:
            log.error("sink %s: alert %s goes without details: template: %s", self.name, alert.id, error)
        bare = msgspec.structs.replace(
            alert, **dict.fromkeys(_DETAILS), labels={}, message=shortened(alert.message, 1000)
        )
        try:
            return self._template.render(bare)
        except ValueError as error:
            raise Refused(f"the template fails: {error}") from None

    @cached_property
    def _template(self) -> Template | None:
        content_type = self._client.headers["content-type"].lower()
        return Template(self.template.get_secret_value(), content_type) if self.template else None

    @field_validator("template", mode="before")
    @classmethod
    def _text_or_yaml(cls, given: Any) -> Any:
        return as_source(given) if isinstance(given, dict | list) else given

    @field_validator("secret")
    @classmethod
    def _base64(cls, secret: SecretStr | None) -> SecretStr | None:
        if secret is not None and not _key(secret):
            raise ValueError(
                "must be base64, of letters, digits, + and / only; "
                "make one with: echo whsec_$(openssl rand -base64 32)"
            )
        return secret


def _key(secret: SecretStr) -> bytes:
    """Empty unless it is base64. Receivers' libraries differ on other characters: some drop them unseen."""
    text = "".join(secret.get_secret_value().split()).removeprefix("whsec_").rstrip("=")
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        return b""
