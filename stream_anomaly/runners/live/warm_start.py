"""What a replay shares with the service: it can leave its state for `run`, and deliver through the outbox."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from stream_anomaly.alerting.delivery import Delivery
from stream_anomaly.config import Config
from stream_anomaly.console.recorder import recording_a_replay
from stream_anomaly.errors import InputError
from stream_anomaly.runners import wiring
from stream_anomaly.runners.replay import Replayed
from stream_anomaly.state import outbox
from stream_anomaly.state.folder import StateFolder

_GIVE_UP_AFTER = 30  # seconds in which no sink gets any further


@contextmanager
def warm_starting(config: Config, state: Path | None, send: bool) -> Iterator["WarmStart"]:
    """Without `send`, the only sinks are the config's files. Standard output is the replay's own."""
    kinds = {str(sink.get("type")) for sink in config.sinks} - {"stdout"} if send else {"file"}
    sinks = wiring.make_sinks(config, only=kinds)
    if send and not sinks:
        raise InputError("--send needs a --config with `sinks` to send to")
    stopping = threading.Event()
    stopping.set()  # so a full disk is an error at once
    with ExitStack() as stack:
        path = state or Path(stack.enter_context(TemporaryDirectory()))
        folder = stack.enter_context(closing(StateFolder(path, stopping)))
        if "config" in folder.arrays:
            raise InputError(f"{path} has the state of a live run; name a new folder to warm up")
        yield WarmStart(folder, Delivery(config, sinks, folder), keep=state is not None)


class WarmStart:
    def __init__(self, folder: StateFolder, delivery: Delivery, keep: bool) -> None:
        self._folder, self._delivery, self._keep = folder, delivery, keep
        self.saved = folder.arrays  # by an earlier replay, if there was one
        self.record = recording_a_replay(folder.scores) if keep else lambda _: None

    def finish(self, replayed: Replayed) -> list[str]:
        """Saves and delivers. Returns, in words, what was not delivered."""
        folder, delivery = self._folder, self._delivery
        delivery.post(replayed.raised)
        if self._keep and (pipeline := replayed.pipeline):
            pipeline.end_replay()
            folder.checkpoint(pipeline.snapshot(), folder.step)
        delivery.start()
        backlogs = None
        while not delivery.finish(_GIVE_UP_AFTER) and backlogs != (
            backlogs := outbox.backlogs(folder.outbox)
        ):
            pass
        delivery.check()
        names = [worker.sink.name for worker in delivery.workers]
        return [
            f"the sink {name} did not take {backlog.waiting + backlog.refused:,} of the alerts"
            for name, backlog in outbox.backlogs(folder.outbox).items()
            if name in names
        ]
