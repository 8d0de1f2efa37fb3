"""Standard input, in a process that is killed at each moment of a read, on a pipe that outlives it."""

import os
import subprocess
import sys
from contextlib import closing

import pytest

from stream_anomaly_connectors.sources.pushed.stdin import Stdin

READ = """
import os, sys
from stream_anomaly_connectors.sources.pushed.stdin import Stdin, StdinReader

def append(reader, batches, real=StdinReader.append):
    if sys.argv[2] == "before":
        os._exit(9)
    is_stored = real(reader, batches)
    return os._exit(9) if sys.argv[2] == "after" else is_stored

StdinReader.append = append
reader = Stdin(folder=sys.argv[1]).open({})
while not (read := reader.read(0.1, ()))[1].has_ended and not (sys.argv[2] == "later" and read[0].bodies):
    pass
os._exit(0)
"""


def read(folder, pipe, killed="never"):
    subprocess.run([sys.executable, "-c", READ, folder, killed], stdin=pipe, timeout=120)


def spooled(folder):
    with closing(Stdin(folder=folder).look({})) as look:
        return look.read(0, ())[0].bodies


@pytest.mark.skipif(not hasattr(os, "splice"), reason="only Linux moves a pipe's bytes in one call")
@pytest.mark.parametrize("killed", ["before", "after", "later"])
def test_a_kill_around_the_write_to_the_spool_neither_loses_nor_repeats_a_line(tmp_path, killed):
    reading, writing = os.pipe()
    os.write(writing, b'{"n": 1}\n{"n": 2}\n{"n"')
    read(tmp_path, reading, killed)
    os.write(writing, b': 3}\n{"n": 4}')
    os.close(writing)
    read(tmp_path, reading)
    os.close(reading)
    assert spooled(tmp_path) == [b'{"n": %d}' % n for n in (1, 2, 3, 4)]


def test_half_a_line_is_not_joined_to_another_input(tmp_path):
    reading, writing = os.pipe()
    os.write(writing, b'{"n": 1}\n{"n"')
    read(tmp_path, reading, "before")
    os.close(reading), os.close(writing)
    (path := tmp_path / "rows").write_text('{"n": 2}\n')
    with path.open() as file:
        read(tmp_path, file)
    assert spooled(tmp_path) == [b'{"n": 1}', b'{"n": 2}']
