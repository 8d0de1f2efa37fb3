"""Teams, Discord, e-mail and the other services that Apprise reaches."""

import logging
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Self
from urllib.parse import quote

from pydantic import Field, SecretStr, model_validator

from stream_anomaly.alert import Alert
from stream_anomaly.durations import SECOND
from stream_anomaly.errors import InputError
from stream_anomaly.settings import Duration
from stream_anomaly_connectors.sinks.http import failure_of
from stream_anomaly_connectors.sinks.sink import Deferred, Sink, Undelivered, is_link, notes_of, shortened

try:
    import apprise
    from apprise import NotifyFormat, NotifyType
    from apprise.utils.parse import parse_urls
except ImportError:
    raise InputError("this sink needs Apprise: pip install 'stream-anomaly[apprise]'") from None

# Its log quotes URLs and replies. We read it for the cause of a failure, and pass none of it on.
apprise.logger.setLevel(logging.DEBUG)
apprise.logger.propagate = False

_TYPES = {"critical": NotifyType.FAILURE, "warning": NotifyType.WARNING, "resolved": NotifyType.SUCCESS}
# These show Markdown even in what Apprise sends them as plain text.
_ALWAYS_MARKDOWN = ("Discord", "Fluxer", "Guilded", "Mattermost", "Revolt", "Ryver", "Zulip")
_MARKUP = re.compile(r"[\\*`~|\[\]<>#]|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])|^[-+=]")
_MENTION = re.compile(r"@(?=\S)|<(?=\S)|\](?=\()|\{(?=\{)")  # also links, and the functions of Teams' cards


class Apprise(Sink):
    url: SecretStr
    timeout: Duration = Field(15 * SECOND, gt=0)
    summarize_after: int = Field(5, ge=0)
    acknowledgements: bool = True

    def send(self, alerts: Sequence[Alert]) -> None:
        for alert in alerts:
            state: str = alert.severity if alert.status == "firing" else alert.status
            state = "acknowledged" if alert.acknowledged and alert.status == "firing" else state
            subject = " ".join(alert.message.partition("\n")[0].split()) if self._is_mail else alert.monitor
            title = shortened(f"{state.title()}: {self._inert(subject)}", 150)
            result = apprise.Apprise(self._service).notify(
                self._body(alert, self._service.body_maxlen - len(title) - 10),
                title,
                _TYPES.get(state, NotifyType.INFO),
                NotifyFormat.MARKDOWN if self._is_markdown else NotifyFormat.TEXT,
                log_level=logging.DEBUG,
            )
            if not result:
                raise _failure([entry for own in result for entry in own.logs()])

    def _body(self, alert: Alert, room: int) -> str:
        """A long message gives way to the annotations and links after it."""
        row = [f"{name}: {cell}" for name, cell in (alert.row or {}).items()]
        lines = [*alert.message.splitlines(), *row, f"at {alert.ended or alert.time}"]
        line_break = "\n\n" if str(self._service.service_name).startswith("Power Automate") else "\n"
        notes = "".join(line_break + self._note(*own) for own in notes_of(alert))
        text = line_break.join(map(self._escaped, lines))
        return shortened(text, max(room - len(notes), room // 2, 50)) + notes

    def _note(self, name: str, note: str) -> str:
        if not is_link(note):
            return self._escaped(f"{name}: {note}")
        if self._is_markdown:
            return f"[{self._escaped(name)}]({quote(note, safe=':/?#&=%+,;@!$')})"
        return f"{self._escaped(name)}: {note}"

    def _escaped(self, text: str) -> str:
        return _MARKUP.sub(r"\\\g<0>", self._inert(text)) if self._is_markdown else self._inert(text)

    def _inert(self, text: str) -> str:
        """Chats find mentions whatever is escaped, but not across a zero-width space."""
        return text if self._is_mail else _MENTION.sub("\\g<0>\N{ZERO WIDTH SPACE}", text)

    @property
    def _is_mail(self) -> bool:
        return str(self._service.service_name) == "E-Mail"

    @property
    def _is_markdown(self) -> bool:
        converts = self._service.resolve_format(NotifyFormat.TEXT) == NotifyFormat.MARKDOWN
        return converts or str(self._service.service_name) in _ALWAYS_MARKDOWN

    @cached_property
    def _service(self) -> apprise.NotifyBase:
        url = self.url.get_secret_value().strip()
        asset = apprise.AppriseAsset(
            app_id="stream-anomaly",
            app_desc="stream-anomaly",
            image_url_mask="",
            image_url_logo="",
            image_path_mask=False,
            async_mode=False,
            http_redirects=False,
            service_timeout=0,  # or a send that it gave up on could go out later, out of turn
        )
        if len(parse_urls(url)) > 1:  # type: ignore[no-untyped-call]
            raise ValueError(
                "url: give each service a sink of its own, so that one's failure repeats no other"
            )
        if (service := apprise.Apprise.instantiate(url, asset)) is None:
            raise ValueError("url: Apprise can't use it; `apprise --details` lists each service's form")
        service.socket_connect_timeout = service.socket_read_timeout = self.timeout / SECOND
        if service.overflow_mode == apprise.OverflowMode.UPSTREAM:  # the service would refuse a long one
            service.overflow_mode = apprise.OverflowMode.TRUNCATE
        return service

    @model_validator(mode="after")
    def _url_is_known(self) -> Self:
        _ = self._service
        return self


def _failure(log: Sequence[apprise.NotifyLogEntry]) -> Undelivered:
    """Apprise gives no status but in its log. A failure without one is worth another try."""
    warnings = "\n".join(entry.message for entry in log if entry.level != "DEBUG")
    errors = "\n".join(entry.message for entry in log if entry.message.startswith("Socket Exception"))
    if found := re.search(r"error=([345]\d\d)\b", warnings):
        return failure_of(int(found[1]), final=(400, 410))
    if found := re.search(r"(?:\(|refused: )([45]\d\d),? b['\"]", errors + warnings):
        return (Deferred if found[1] >= "500" else Undelivered)(f"SMTP {found[1]}")
    if "CERTIFICATE_VERIFY_FAILED" in errors:
        return Undelivered("the receiver's certificate is not trusted")
    return Undelivered("cannot connect, or no reply" if errors else "Apprise could not send it")
