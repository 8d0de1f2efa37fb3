import csv
import io
import json
import os
import random
import shutil
from itertools import pairwise

import pytest

from stream_anomaly.errors import InputError
from stream_anomaly_connectors.sources.follow import File, follower, rotation
from tests.services import until
from tests.sources.test_kafka import Reading


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "points.csv").write_bytes(b"time,value\n1,10\n")
    return path


@pytest.fixture
def no_rotate_wait(monkeypatch):
    monkeypatch.setattr(follower, "_ROTATE_WAIT", -1)


def following(path, position=None):
    return Reading(File.parse({"path": path}), position)


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


def test_half_a_line_waits_for_its_end_even_across_a_restart(path):
    append(path, b"2,2")
    with following(path) as first:
        assert first.to_the_end() == [b"1,10"]
    append(path, b"0\n")
    with following(path, first.progress.position) as second:
        assert second.take(1) == [b"2,20"]
        assert second.messages.decoder.layout.startswith(b"time,value")


def test_a_rotated_file_is_read_to_its_end_and_the_new_one_has_its_own_header(path):
    with following(path) as reading:
        reading.take(1)
        old = path.rename(path.with_name("points.csv.1"))
        path.write_bytes(b"value,time\n40,4\n")
        append(old, b"2,20\n3,30")
        assert reading.take(3) == [b"2,20", b"3,30", b"40,4"]
        assert (reading.messages.decoder.layout, reading.lost) == (b"value,time\n40,4\n", [])


def test_rotations_while_we_were_away_are_read_in_order(path):
    with following(path) as first:
        first.take(1)
    append(path, b"2,20\n")
    for age, name in enumerate(["points.csv.2", "points.csv.1"]):
        os.utime(path.rename(path.with_name(name)), (1000 + age, 1000 + age))
        path.write_bytes(b"time,value\n%d,0\n" % (age + 3))
    path.with_name("points-other.csv").write_bytes(b"time,value\n9,9\n")
    with following(path, first.progress.position) as second:
        assert second.take(3) == [b"2,20", b"3,0", b"4,0"]


def test_a_restart_between_two_files_passes_over_none(path):
    with following(path) as first:
        first.take(1)
        for age, name in enumerate(["points.csv.2", "points.csv.1"]):
            os.utime(path.rename(path.with_name(name)), (1000 + age, 1000 + age))
            path.write_bytes(b"time,value\n%d,0\n" % (age + 2))
        until(lambda: first.once().position["offset"] == 0)
    with following(path, first.progress.position) as second:
        assert second.take(2) == [b"2,0", b"3,0"]


def test_a_file_that_is_copied_and_emptied_loses_nothing(path):
    with following(path) as reading:
        reading.take(1)
        append(path, b"2,20\n")
        shutil.copy(path, path.with_name("points.csv.1"))
        path.write_bytes(b"time,value\n3,30\n")
        assert (reading.take(2), reading.lost) == ([b"2,20", b"3,30"], [])


@pytest.mark.parametrize("lines", [[b"5,5"], [b"5,50", b"6,60"]])
def test_a_truncation_is_noticed_even_if_the_file_has_grown_back(path, lines):
    with following(path) as reading:
        reading.take(1)
        path.write_bytes(b"\n".join([b"time,value", *lines, b""]))
        assert reading.to_the_end() == lines
        assert len(reading.lost) == 1


def test_a_file_that_an_editor_saves_anew_is_not_read_twice(path):
    with following(path) as reading:
        reading.take(1)
        (draft := path.with_name("draft")).write_bytes(path.read_bytes() + b"2,20\n")
        draft.replace(path)
        assert reading.take(1) == [b"2,20"]


def test_a_missing_file_is_trouble_until_it_comes(tmp_path):
    with following(path := tmp_path / "events") as reading:
        assert until(lambda: reading.once().trouble) == "No such file or directory"
        path.write_bytes(b'\xef\xbb\xbf{"a": 1}\n\n')
        assert reading.take(1) == [b'{"a": 1}']
        assert (reading.messages.decoder.layout, reading.progress.trouble) == (None, None)


def test_an_endless_line_counts_once_and_the_next_is_read(path):
    append(path, b"x" * 7_000_000 + b"\n2,20\n")
    with following(path) as reading:
        assert [body[:4] for body in reading.to_the_end()] == [b"1,10", b"xxxx", b"2,20"]


def rows_of(reading, columns=("n", "note")):
    """Reads once, as the live service does. Returns the rows, and the number of broken messages."""
    reading.once()
    if not reading.messages.bodies:
        return [], 0
    rows, indices, *_ = reading.messages.decoder.decode(reading.messages.bodies, columns)
    return [tuple(row.values()) for row in rows.to_pylist()], len(reading.messages.bodies) - len(indices)


def written(form, rows):
    if form == "json":
        return "".join(json.dumps({"n": n, "note": note}, ensure_ascii=False) + "\r\n" for n, note in rows)
    csv.writer(out := io.StringIO(), lineterminator="\r\n").writerows([("n", "note"), *rows])
    return out.getvalue().replace("\r\n", form)


@pytest.mark.parametrize("form", ["\n", "\r\n", "\r", "json"])
@pytest.mark.parametrize("seed", range(6))
def test_every_row_comes_once_however_writes_rotations_and_restarts_fall(tmp_path, monkeypatch, seed, form):
    monkeypatch.setattr(follower, "_ROTATE_WAIT", -1)
    monkeypatch.setattr(follower, "LONGEST_LINE", 150)
    chance, path, expected, got = random.Random(seed), tmp_path / "a.log", [], []
    encoding = chance.choice(["utf-8", "cp1252"])
    source = File.parse({"path": path, "encoding": encoding})
    reading, saved = Reading(source), ({}, 0)

    def read():
        rows, broken = rows_of(reading)
        assert (broken, reading.lost) == (0, [])
        got.extend(rows)
        return reading.progress.position, len(got)

    for generation in range(3):
        notes = ("".join(chance.choices('ab"é€,\n ', k=chance.randint(1, 6))) for _ in range(20))
        expected += (rows := [(f"{generation}{n}", note) for n, note in enumerate(notes)])
        data = written(form, rows).encode(encoding)
        for start, end in pairwise([0, *sorted(chance.sample(range(len(data)), 30)), len(data)]):
            append(path, data[start:end])
            if chance.random() < 0.6 or not got:
                place = read()
                saved = place if chance.random() < 0.2 or not saved[1] else saved
            elif chance.random() < 0.2:
                reading.reader.close()
                reading, got[saved[1] :] = Reading(source, saved[0]), []
        if generation < 2:
            chance.choice([shutil.move, shutil.copy])(path, old := tmp_path / f"a.log.{generation}")
            os.utime(old, (1000 + generation,) * 2)
            path.write_bytes(b"")
    with reading:
        for _ in range(40):
            read()
    assert got == expected


def test_a_quote_that_is_never_closed_holds_up_the_next_lines_only_for_a_while(path, monkeypatch):
    append(path, b'2,"20\n3,30\n')
    with following(path) as reading:
        assert reading.take(1) == [b"1,10"]
        assert reading.once().lag == {0: 11}
        monkeypatch.setattr(follower, "QUOTE_WAIT", 0)
        assert rows_of(reading, ("value",)) == ([("30",)], 1)


def test_a_line_that_does_not_decode_is_broken_and_names_the_setting(path):
    append(path, "2,Köln\n3,30\n".encode("cp1252"))
    with following(path) as reading:
        assert rows_of(reading, ("value",)) == ([("10",), ("30",)], 1)
        assert "`encoding`" in reading.messages.origin(1)
    with pytest.raises(InputError, match="'utf-16' can't be followed"):
        File.parse({"path": path, "encoding": "utf-16"})


def rotate(path, name, content, modified):
    os.utime(path.rename(path.with_name(name)), (modified, modified))
    path.write_bytes(content)


@pytest.mark.parametrize("stopped", [False, True])
@pytest.mark.parametrize(
    ("neighbour", "names"),
    [
        ("worker-2.jsonl", ["worker.jsonl.2", "worker.jsonl.1"]),
        ("worker.2.jsonl", ["worker-2026-03-01.jsonl", "worker-2026-03-02.1.jsonl"]),
        ("worker-2.jsonl-20260302", ["worker.jsonl-20260301", "worker.jsonl-20260302"]),
        ("worker-20260302.jsonl", ["worker.jsonl.9", "worker.jsonl.10"]),
        ("worker-7.jsonl", ["worker-1.jsonl", "worker-2.jsonl"]),
    ],
)
def test_rotations_never_lead_into_another_writers_file(tmp_path, no_rotate_wait, neighbour, names, stopped):
    (other := tmp_path / neighbour).write_bytes(b'{"other": 1}\n')
    (path := tmp_path / "worker.jsonl").write_bytes(b'{"n": 1}\n')
    with following(path) as reading:
        reading.take(1)
        for number, name in enumerate(names):
            rotate(path, name, b'{"n": %d}\n' % (number + 2), 1000 + number)
        append(other, b'{"other": 2}\n')
        with following(path, reading.progress.position) if stopped else reading as later:
            assert (later.to_the_end(), later.lost) == ([b'{"n": 2}', b'{"n": 3}'], [])


def test_a_rotation_that_deletes_the_file_does_not_lead_to_a_new_neighbour(path, no_rotate_wait):
    with following(path) as reading:
        reading.take(1)
        path.unlink()
        path.write_bytes(b"time,value\n2,20\n")
        os.utime(shutil.copy(path, path.with_name("points-2.csv")), (4e9, 4e9))
        append(path.with_name("points-2.csv"), b"9,9\n")
        assert reading.to_the_end() == [b"2,20"]


def test_a_generation_that_was_compressed_is_a_loss_but_later_ones_are_read(path, no_rotate_wait):
    os.utime(path, (1000, 1000))
    with following(path) as first:
        first.take(1)
    path.write_bytes(b"time,value\n2,20\n")
    rotate(path, "points.csv.1", b"time,value\n3,30\n", 1001)
    with following(path, first.progress.position) as second:
        assert (second.to_the_end(), len(second.lost)) == ([b"2,20", b"3,30"], 1)


@pytest.mark.parametrize("live", [b"time,value\n4,40\n", b"", None])
def test_the_lag_is_zero_only_when_all_generations_are_read(path, no_rotate_wait, live):
    with following(path) as reading:
        reading.take(1)
        append(path, b"2,20\n")
        rotate(path, "points.csv.2", b"time,value\n3,30\n", 1000)
        rotate(path, "points.csv.1", live or b"", 1001)
        if live is None:
            path.unlink()
        assert reading.to_the_end() == [b"2,20", b"3,30", b"4,40"][: 3 if live else 2]
        assert bool(reading.once().trouble) == (live is None)


def test_trouble_keeps_the_lag_of_the_last_check(path, monkeypatch):
    monkeypatch.setattr(follower, "LONGEST_LINE", 20)
    append(path, b"2,20\n3,30\n")
    with following(path) as reading:
        before = reading.once()
        path.write_bytes(b"")
        path.unlink()
        after = reading.once()
    assert after.trouble
    assert (after.lag, after.checked) == ({0: 10}, before.checked)


def test_a_rotation_just_before_the_next_file_is_opened_skips_nothing(path, no_rotate_wait, monkeypatch):
    def rotate_and_open(name):
        monkeypatch.setattr(rotation, "FileIO", io.FileIO)
        rotate(path, "points.csv.2", b"time,value\n3,30\n", 1001)
        return io.FileIO(name)

    with following(path) as reading:
        reading.take(1)
        rotate(path, "points.csv.1", b"time,value\n2,20\n", 1000)
        monkeypatch.setattr(rotation, "FileIO", rotate_and_open)
        assert reading.to_the_end() == [b"2,20", b"3,30"]


def test_a_header_alone_is_no_lag(path):
    path.write_bytes(b"time,value\n")
    with following(path) as reading:
        assert reading.to_the_end() == []


def test_an_open_quote_in_the_first_row_is_given_up_too(path, monkeypatch):
    path.write_bytes(b'time,value\n1,"10\n2,20\n3,30\n')
    with following(path) as reading:
        assert reading.once().lag[0] > 0
        monkeypatch.setattr(follower, "QUOTE_WAIT", -1)
        assert rows_of(reading, ("value",)) == ([("20",), ("30",)], 1)


@pytest.mark.parametrize("content", [b"n,note\r1,a\r2,b\r", b'{"n":"1","note":"a"}\r{"n":"2","note":"b"}\r'])
def test_lines_may_end_in_a_carriage_return(tmp_path, content):
    (path := tmp_path / "events").write_bytes(content)
    with following(path) as reading:
        assert rows_of(reading) == ([("1", "a"), ("2", "b")], 0)


@pytest.mark.parametrize("mode", ["ab", "r+b"])
def test_a_writer_that_does_not_notice_a_truncation_loses_no_row(path, no_rotate_wait, mode):
    """It doesn't repeat the header. If it doesn't append, the file also starts with zeros."""
    with following(path) as reading, path.open(mode, buffering=0) as writer:
        writer.seek(0, os.SEEK_END)
        reading.take(1)
        shutil.copy(path, path.with_name("points.csv.1"))
        os.truncate(path, 0)
        writer.write(b"2,20\n")
        assert until(lambda: rows_of(reading, ("time", "value"))[0]) == [("2", "20")]
        assert reading.lost == []


def rows_after(writes, path, reading, columns):
    rows = []
    for data in writes:
        append(path, data)
        for _ in range(4):  # enough to go on to the next file
            rows += rows_of(reading, columns)[0]
    return [tuple(map(str, row)) for row in rows]


LINES = {
    "csv": (b"time,host,value\n", b"2026-03-02T14:05:0%d,web,%d\n", "value"),
    "json": (b"", b'{"time": "2026-03-02T14:05:0%d", "host": "web", "value": %d}\n', "value"),
    "access": (b"", b'10.0.0.1 - - [02/Mar/2026:14:05:0%d +0000] "GET / HTTP/1.1" 200 %d\n', "bytes"),
}


@pytest.mark.parametrize("at_once", [True, False])
@pytest.mark.parametrize("form", LINES)
def test_a_rotation_in_the_middle_of_a_line_costs_no_other_line(tmp_path, no_rotate_wait, form, at_once):
    """A writer's buffer is flushed when it is full, wherever that is in a line."""
    header, line, column = LINES[form]
    for cut in range(1, len(torn := line % (1, 11)) - 1):
        (path := tmp_path / f"{cut}" / "app.log").parent.mkdir()
        with following(path) as reading:
            assert rows_after([header + line % (0, 10)], path, reading, (column,)) == [("10",)]
            rotate(path, "app.log.1", b"", 1000)
            writes = [torn[cut:], line % (2, 12), line % (3, 13)]
            rows = rows_after([b"".join(writes)] if at_once else writes, path, reading, (column,))
        assert rows[-2:] == [("12",), ("13",)], torn[cut:]


@pytest.mark.parametrize("header", [b"value,time", b"level,when,host", b"Export\n\nvalue,time"])
def test_a_new_header_is_not_taken_for_the_rest_of_a_line(path, no_rotate_wait, header):
    with following(path) as reading:
        reading.take(1)
        rotate(path, "points.csv.1", b"", 1000)
        names = tuple(header.splitlines()[-1].decode().split(","))
        writes = [*(header + b"\n").splitlines(keepends=True), b",".join([b"7"] * len(names)) + b"\n"]
        assert rows_after(writes, path, reading, names) == [("7",) * len(names)]


@pytest.mark.parametrize(
    "banner", [b"starting\n", b"starting\nlistening\n", b"2026-03-02 14:05:00,123 INFO starting\n"]
)
@pytest.mark.parametrize("form", ["json", "access"])
def test_a_log_may_start_with_a_banner(tmp_path, form, banner):
    _, line, column = LINES[form]
    with following(path := tmp_path / "app.log") as reading:
        append(path, banner)
        reading.once()
        rows = rows_after([line % (1, 11) + line % (2, 12)], path, reading, (column,))
    assert rows == [("11",), ("12",)]


def test_an_access_log_is_followed_through_a_rotation(tmp_path, no_rotate_wait):
    line = b'10.0.0.1 - - [02/Mar/2026:14:05:07 +0000] "GET /a,\\" HTTP/1.1" %d 512 "-" "curl/8.5"\n'
    (path := tmp_path / "access.log").write_bytes(line % 200)
    with following(path) as reading:
        statuses = rows_of(reading, ("status",))[0]
        rotate(path, "access.log.1", line % 500, 1000)
        statuses += until(lambda: rows_of(reading, ("status",))[0])
    assert [int(status) for (status,) in statuses] == [200, 500]


def test_a_position_of_format_1_goes_on_across_a_rotation(path, no_rotate_wait):
    stored = {
        "path": str(path),
        "offset": 16,
        "mark": 2227137893,
        "head": "time,value\n1,10\n",
        "overlong": False,
        "after": 1798904007826071558,
    }
    append(path, b"2,20\n")
    rotate(path, "points.csv.1", b"time,value\n3,30\n", 1000)
    with following(path, stored) as reading:
        assert (reading.to_the_end(), reading.lost) == ([b"2,20", b"3,30"], [])
