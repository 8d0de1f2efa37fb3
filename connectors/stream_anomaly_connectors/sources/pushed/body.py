"""Cuts a request's body into messages."""

import codecs
import json
import zlib
from collections.abc import Sequence

import msgspec
from starlette.exceptions import HTTPException

from stream_anomaly_connectors.sources.files.json_objects import objects

MOST_EVENTS = 100_000  # in one request
_ARRAY = msgspec.json.Decoder(list[msgspec.Raw])


def unzipped(body: bytes, most_bytes: int) -> bytes:
    unzip = zlib.decompressobj(zlib.MAX_WBITS | 16)
    try:
        plain = unzip.decompress(body, most_bytes + 1)
    except zlib.error as error:
        raise HTTPException(400, f"the body is not gzip: {error}") from None
    if len(plain) > most_bytes:
        raise too_large(f"{most_bytes:,} bytes, once unzipped")
    if not unzip.eof or unzip.unused_data:
        raise HTTPException(400, "the body is not one whole gzip stream")
    return plain


def messages_in(body: bytes) -> Sequence[bytes]:
    """Raises ValueError unless it is empty or has an object. The other messages may be broken."""
    body = body.removeprefix(codecs.BOM_UTF8).strip()
    if body.startswith(b"["):
        messages = _items(body)
    elif objects([body]):  # one, which may be indented
        messages = [body]
    else:
        messages = list(filter(bytes.strip, body.splitlines()))
    if len(messages) > MOST_EVENTS:
        raise too_large(f"{MOST_EVENTS:,} events")
    if messages and not any(objects([message]) for message in messages):
        raise ValueError("it has no JSON object")
    return messages


def too_large(limit: str) -> HTTPException:
    return HTTPException(413, f"a request may have {limit}; send smaller batches")


def _items(array: bytes) -> list[bytes]:
    try:
        return list(map(bytes, _ARRAY.decode(array)))
    except ValueError:  # Python writes NaN
        return [json.dumps(item).encode() for item in json.loads(array.decode())]
