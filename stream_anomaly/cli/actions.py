"""On-call's commands, which talk to the running service: `incidents`, `ack`, `silence` and the like."""

import getpass
import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote

import typer

from stream_anomaly.cli.options import ServiceConfig
from stream_anomaly.cli.sign_in import client_for
from stream_anomaly.cli.terminal import note, print_table, printable
from stream_anomaly.errors import InputError

if TYPE_CHECKING:
    from stream_anomaly.console.client import Client

Incidents = Annotated[
    list[str],
    typer.Argument(metavar="INCIDENT...", help="Ids from `incidents` or an alert, or their starts."),
]
Comment = Annotated[str, typer.Option("--comment", "-m", metavar="TEXT", help="Why, for the others.")]
By = Annotated[str | None, typer.Option(metavar="NAME", help="Who acts; by default, the login name.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON Lines.")]

_LISTED = 200  # incidents
_ID_LENGTH = 24
_STATES = {"ack": "acknowledged", "silence": "silenced", "expected": "expected"}


def incidents(
    config: ServiceConfig,
    everything: Annotated[bool, typer.Option("--all", help="Also those that are over.")] = False,
    search: Annotated[str, typer.Option(metavar="TEXT", help="Only those that mention this.")] = "",
    limit: Annotated[int, typer.Option(metavar="N", min=1, max=10_000, help="The most to list.")] = _LISTED,
    as_json: AsJson = False,
) -> None:
    """List the running service's open incidents."""
    only = {} if everything else {"status": "open"}
    found = client_for(config).call("GET", "/incidents", search=search, limit=limit, **only)
    if as_json:
        _print_lines(found)
    elif found:
        rows = [
            (own["incident"], _state(own), own["severity"], own["started"], own["message"]) for own in found
        ]
        print_table(["incident", "state", "severity", "started", "message"], rows)
    else:
        print("No incident is known." if everything else "No incident is open.")
    if len(found) == limit:
        note(f"These are the first {limit:,}; --search narrows them, and --limit lists more.")


def ack(config: ServiceConfig, names: Incidents, comment: Comment = "", by: By = None) -> None:
    """Acknowledge incidents: they page no more, unless they turn critical."""
    for action in _act_on(client_for(config), names, "ack", _signed(by, comment)):
        print(f"Acknowledged {action['incident']}. {_how_to_undo(config, action)}")


def expected(config: ServiceConfig, names: Incidents, comment: Comment = "", by: By = None) -> None:
    """Mark incidents as expected: the like on the same series pages no more."""
    for action in _act_on(client_for(config), names, "expected", _signed(by, comment)):
        words = "as expected; a clearly larger or longer one, or an outage, still pages"
        print(f"Marked {action['incident']} {words}. {_how_to_undo(config, action)}")


def silence(
    config: ServiceConfig,
    monitor: Annotated[str | None, typer.Option(metavar="NAME", help="By default, all monitors.")] = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="NAME=TEXT", help="A key or a dimension. Can be repeated.")
    ] = None,
    duration: Annotated[
        str | None, typer.Option("--for", "--duration", metavar="DURATION", help="Such as 2h.")
    ] = None,
    start: Annotated[str | None, typer.Option(metavar="TIME", help="By default, now.")] = None,
    end: Annotated[
        str | None, typer.Option(metavar="TIME", help="Such as 2026-03-07T22:00, in the config's time zone.")
    ] = None,
    comment: Comment = "",
    by: By = None,
) -> None:
    """Silence a monitor or some labels for a while."""
    labels = {}
    for name, equals, text in (own.partition("=") for own in label or ()):
        if not equals or name in labels:
            raise InputError("write each --label once, as NAME=TEXT, such as country=DE")
        labels[name] = text
    if not (monitor or labels):
        raise InputError("name what to silence, with --monitor or --label")
    if (duration is None) == (end is None):
        raise InputError("say for how long, with either --for 2h or --end")
    body = {"monitor": monitor, "labels": labels, "duration": duration, "start": start, "end": end}
    action = client_for(config).call("POST", "/silences", body | _signed(by, comment))
    span = f"from {action['start']} " * bool(start) + f"until {action['end']}"
    print(printable(f"Silenced {_target(action)} {span}. {_how_to_undo(config, action)}"))


def actions(
    config: ServiceConfig,
    everything: Annotated[bool, typer.Option("--all", help="Also those that have ended.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the acknowledgements, silences and expected incidents in force."""
    found = client_for(config).call("GET", "/actions", all=int(everything))
    if as_json:
        _print_lines(found)
    elif found:
        rows = [
            (
                own["id"],
                own["kind"],
                _target(own),
                own["start"] or own["time"],
                _until(own),
                own["by"],
                own["comment"],
            )
            for own in found
        ]
        print_table(["action", "kind", "of", "from", "until", "by", "comment"], rows)
    else:
        print("No action is in force.")


def undo(
    config: ServiceConfig,
    names: Annotated[list[str], typer.Argument(metavar="ACTION...", help="Ids from `actions`.")],
) -> None:
    """Undo actions. Incidents that are still open then page."""
    client = client_for(config)
    for name in names:
        action = client.call("DELETE", f"/actions/{quote(name, safe='')}")
        print(printable(f"Undone: {action['kind']} of {_target(action)}."))


def _act_on(client: "Client", names: list[str], kind: str, body: dict[str, str]) -> Iterator[Any]:
    for incident in [_completed(client, name) for name in names]:
        yield client.call("POST", f"/incidents/{quote(incident, safe='')}/{kind}", body)


def _completed(client: "Client", name: str) -> str:
    if len(name) >= _ID_LENGTH:
        return name
    listed = client.call("GET", "/incidents", search=name, limit=_LISTED)
    found = [own["incident"] for own in listed if own["incident"].startswith(name)]
    if len(found) != 1 or not name:
        raise InputError(f"{'more than one' if found else 'no'} incident has an id that starts with {name!r}")
    return str(found[0])


def _signed(by: str | None, comment: str) -> dict[str, str]:
    with suppress(KeyError, OSError):  # a container's user may have no name
        by = by or getpass.getuser()
    return {"by": by or "", "comment": comment}


def _state(incident: dict[str, Any]) -> str:
    action = incident["action"]
    return _STATES[action["kind"]] if action else "open" if incident["open"] else "over"


def _target(action: dict[str, Any]) -> str:
    parts = [action["incident"], action["monitor"], *map("=".join, action["labels"].items())]
    return ", ".join(filter(None, parts))


def _until(action: dict[str, Any]) -> str:
    return f"ended {action['ended']}" if action["ended"] else action["end"] or ""


def _how_to_undo(config: Path, action: dict[str, Any]) -> str:
    return f"To undo: stream-anomaly undo {config} {action['id']}"


def _print_lines(items: list[Any]) -> None:
    for item in items:
        print(json.dumps(item))
