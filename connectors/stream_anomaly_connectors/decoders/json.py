"""A JSON object in each message, read as a file's are."""

from contextlib import suppress

import pyarrow as pa

from stream_anomaly.errors import InputError
from stream_anomaly_connectors.decoders.decoder import SAMPLED, Bodies, Decoded, Decoder
from stream_anomaly_connectors.sources.files import json_objects


class Json(Decoder):
    def sample(self, bodies: Bodies) -> pa.RecordBatch:
        bodies, fields = bodies[:SAMPLED], json_objects.Fields("the source")
        with suppress(InputError):  # too many fields; the first ones still serve
            fields.add(sorted(json_objects.objects(bodies), key=lambda record: len(record) > SAMPLED))
        return json_objects.decode(bodies, fields.by_column())[0]

    def decode(self, bodies: Bodies, columns: tuple[str, ...]) -> Decoded:
        return Decoded(*json_objects.decode(bodies, {name: _fields(name) for name in columns}))


JSON = Json()


def _fields(name: str) -> list[json_objects.Field]:
    """`a.b` is the field b within a, or a field with a dot in its name."""
    parts = name.split(".")
    paths = [(".".join(parts[:cut]), *parts[cut:]) for cut in range(1, len(parts) + 1)]
    return paths + [(*parts[:cut], ".".join(parts[cut:])) for cut in range(1, len(parts) - 1)]
