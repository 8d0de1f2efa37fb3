"""Generated series, and short ways to run the engine on them."""

import numpy as np
import pandas as pd
import pyarrow as pa

from stream_anomaly.config import Config
from stream_anomaly.engine.engine import Engine

START = pd.Timestamp("2026-03-02", tz="UTC")  # a Monday


def noise(count, level=100.0, spread=1.0, seed=0):
    return np.random.default_rng(seed).normal(level, spread, count)


def series(values, step="1min", start=START, **labels):
    times = pd.date_range(start, periods=len(values), freq=step)
    return pd.DataFrame({"time": times, **labels, "value": np.asarray(values, float)})


def events(counts, step="1min", start=START, seed=0, **labels):
    """So many events in each step, at random moments within it."""
    starts = pd.date_range(start, periods=len(counts), freq=step).repeat(counts)
    within = np.random.default_rng(seed).integers(0, pd.Timedelta(step).value, len(starts))
    return pd.DataFrame({"time": (starts + pd.to_timedelta(within)).sort_values(), **labels})


def at(position, step="1min"):
    return START + position * pd.Timedelta(step)


def merged(*frames):
    return pd.concat(frames).sort_values("time", kind="stable", ignore_index=True)


def firing(result, kind="anomaly"):
    return result.alerts[(result.alerts.status == "firing") & (result.alerts.kind == kind)]


def typed(frame):
    """The rows as the engine takes them: text columns are keys, and the others values."""
    columns = {"time": frame.time.dt.as_unit("ns").astype("int64").to_numpy()}
    for name in frame.columns.drop("time"):
        if pd.api.types.is_numeric_dtype(frame[name]):
            columns[f"value:{name}"] = frame[name].to_numpy(float)
        else:
            columns[f"key:{name}"] = pa.array(frame[name].tolist(), pa.string())
    return pa.record_batch(columns)


def run_engine(monitors, frame, cuts=(), restart=False, **config):
    """Feeds the rows in pieces, with a save and a restore after each if asked. Returns alerts and scores."""
    config = Config.parse({"monitors": monitors, **config})
    rows, alerts, tables, saved = typed(frame), [], [], {}
    engine = Engine(config, tables.append)
    for start, end in zip([0, *cuts], [*cuts, len(rows)], strict=True):
        alerts += engine.feed(rows.slice(start, end - start), until=rows["time"][end - 1].as_py())
        if restart:
            saved = {
                name: saved[name] if new is None else np.asarray(new)
                for name, new in engine.save(changed_only=True).items()
            }
            engine = Engine(config, tables.append)
            assert engine.restore(saved) == []
    alerts += engine.finish()
    scores = pa.concat_tables(tables).to_pandas()
    names = [name for name in scores if name == "time" or pd.api.types.is_string_dtype(scores[name])]
    return alerts, scores.sort_values(names, kind="stable", ignore_index=True)


def random_cuts(rows, count, seed):
    return sorted(np.random.default_rng(seed).choice(np.arange(1, rows), count, replace=False).tolist())
