"""Each alert as the body of a POST, with the headers of Standard Webhooks."""

from collections.abc import Sequence
from datetime import UTC, datetime

from pydantic import SecretStr, field_validator
from standardwebhooks.webhooks import EmptyWebhookSecretError
from standardwebhooks.webhooks import Webhook as Signer

from stream_anomaly.alert import Alert
from stream_anomaly_connectors.sinks.http import HttpSink


class Webhook(HttpSink):
    secret: SecretStr | None = None

    def send(self, alerts: Sequence[Alert]) -> None:
        for alert in alerts:
            body, now = alert.to_json(), datetime.now(UTC)
            headers = {"webhook-id": alert.id, "webhook-timestamp": str(int(now.timestamp()))}
            if self.secret is not None:
                signer = Signer(self.secret.get_secret_value())
                headers["webhook-signature"] = signer.sign(alert.id, now, body.decode())
            self.post(body, headers)

    @field_validator("secret")
    @classmethod
    def _base64(cls, secret: SecretStr | None) -> SecretStr | None:
        try:
            if secret is not None:
                Signer(secret.get_secret_value())
        except (ValueError, EmptyWebhookSecretError):
            raise ValueError("must be base64; make one with: echo whsec_$(openssl rand -base64 32)") from None
        return secret
