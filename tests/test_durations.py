import contextlib
import random

import pytest

from stream_anomaly import InputError
from stream_anomaly.durations import DAY, HOUR, LONGEST, MINUTE, SECOND, format_duration, parse_duration


@pytest.mark.parametrize(
    ("text", "length"),
    [
        ("90s", 90 * SECOND),
        ("1h30m", 90 * MINUTE),
        ("1.5 H", 90 * MINUTE),
        (" 2 days ", 2 * DAY),
        ("5min", 5 * MINUTE),
    ],
)
def test_spellings(text, length):
    assert parse_duration(text) == length


@pytest.mark.parametrize("text", ["", "5", 5, "1M", "-1h", "1h later", "1,5h", "9999w", "m", None, "1s" * 60])
def test_what_is_no_duration_or_might_be_misread_is_refused(text):
    with pytest.raises(InputError):
        parse_duration(text)


def test_any_text_is_a_duration_or_an_input_error():
    chance = random.Random(0)
    lengths = []
    for _ in range(20_000):
        with contextlib.suppress(InputError):
            lengths.append(
                parse_duration("".join(chance.choices("0123456789.. smhdwM-e²٣\n", k=chance.randint(1, 6))))
            )
    assert lengths and all(0 <= length <= LONGEST for length in lengths)


@pytest.mark.parametrize("length", [SECOND, 61 * SECOND, 25 * HOUR, 400 * DAY])
def test_what_is_written_reads_back(length):
    assert parse_duration(format_duration(length)) == length
