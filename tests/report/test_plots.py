"""`plot()` of the batch methods and of `detect`, and the notebook display."""

import numpy as np
import pandas as pd
import pytest

import stream_anomaly as sa
from stream_anomaly import batch
from tests.helpers import noise, series
from tests.report.data import HOSTILE, hosts, over_the_clock_change, three_columns, with_a_silence

SKEWED = np.random.default_rng(0).lognormal(3, 0.7, 500)


def cloud(columns=2):
    rows = np.random.default_rng(0).normal(size=(200, columns)) @ np.triu(np.ones((columns, columns)))
    rows[7, :2] = 12, -12
    rows[3, 0] = np.nan
    return pd.DataFrame(rows, columns=list("abc")[:columns])


def named(figure, name):
    return [trace for trace in figure.data if trace.name == name]


@pytest.mark.parametrize("kind", [np.array, list, pd.Series])
def test_a_plot_shows_the_data_as_they_were_judged(kind):
    result = batch.iqr(values := kind(SKEWED.copy()))
    before = result.plot("sequence").to_json()
    for row in result.indices:
        values[row] = 0
    assert result.plot("sequence").to_json() == before


@pytest.mark.parametrize("name", batch.METHODS)
def test_every_method_marks_its_outlier(name):
    method, values = batch.METHODS[name], np.append(noise(29), np.nan)
    values[7] = 150
    result = getattr(batch, name)(
        cloud() if method.multivariate else values, **{"period": 5} if name == "shesd" else {}
    )
    marks = next(trace for trace in named(result.plot(), "outliers") if trace.type == "scatter")
    assert (12 if method.multivariate else 150) in {*marks.x, *marks.y}


def test_the_two_boxplots_have_the_methods_own_figures():
    figure = batch.iqr(SKEWED, k=2).plot()
    for name, fit in (("boxplot", batch.iqr), ("adjusted for skew", batch.adjusted_boxplot)):
        [box], own = named(figure, name), fit(SKEWED, k=2)
        assert (*box.lowerfence, *box.q3, *box.upperfence) == (own.whiskers[0], own.q3, own.whiskers[1])


def test_a_histogram_counts_every_row_between_the_fences():
    result = batch.iqr(SKEWED)
    figure = result.plot("histogram")
    assert [shape.x0 for shape in figure.layout.shapes] == [result.lower, result.upper]
    assert [sum(bar.y) for bar in figure.data[:2]] == [500 - len(result.indices), len(result.indices)]


def test_the_decomposition_adds_up_over_the_callers_times():
    frame = series(noise(240) + 10 * np.sin(np.arange(240) * np.pi / 12), "1h").set_index("time")
    figure = batch.shesd(frame.value, 24).plot()
    parts = sum(named(figure, name)[0].y for name in ("season", "trend", "remainder"))
    assert parts == pytest.approx(frame.value.to_numpy())
    assert pd.Timestamp(figure.data[0].x[0]).date() == frame.index[0].date()


def test_each_ellipse_lies_at_its_methods_threshold():
    figure = batch.mcd(cloud(), prob=0.99).plot()
    for name, method in (("classical", batch.mahalanobis), ("robust (MCD)", batch.mcd)):
        [outline], fit = named(figure, name), method(cloud(), prob=0.99)
        assert fit.score(np.column_stack([outline.x, outline.y])) == pytest.approx(fit.threshold)


def test_the_bag_is_drawn_on_the_chosen_axes():
    result = batch.bagplot(cloud())
    [bag] = named(result.plot(columns=["b", "a"]), "bag")
    assert result.score(np.column_stack([bag.y, bag.x])) == pytest.approx(1)


def test_contours_are_the_forests_scores_with_other_columns_at_their_medians():
    result = batch.isolation_forest(cloud(3))
    surface = result.plot(columns=["c", "a"]).data[0]
    assert surface.z[20, 70] == result.score([surface.y[20], cloud(3).dropna().b.median(), surface.x[70]])


def test_dots_grow_with_the_score():
    [dots] = named(batch.knn(cloud()).plot(), "rows")
    assert (np.diff(dots.marker.size[np.argsort(dots.customdata)]) >= 0).all()
    assert np.ptp(dots.marker.size) > 1


def test_the_lorenz_curve_names_the_gini():
    for figure in (batch.lorenz(SKEWED).plot(), batch.iqr(SKEWED).plot("lorenz")):
        assert f"Gini {batch.gini(SKEWED):.3f}" in figure.layout.title.subtitle.text
        assert figure.data[1].y == pytest.approx(batch.lorenz(SKEWED).held)


def test_large_tables_are_thinned_but_keep_their_outliers():
    rows = np.random.default_rng(0).normal(size=(50_000, 2))
    for result, kind in ((batch.mahalanobis(rows), "scatter"), (batch.zscore(rows[:, 0]), "sequence")):
        figure = result.plot(kind)
        assert len(named(figure, "outliers")[0].x) == len(result.indices)
        assert max(len(trace.x) for trace in figure.data) < 11_000
        assert "drawn" in figure.layout.title.subtitle.text


def test_of_very_many_outliers_the_strongest_are_drawn():
    values = np.random.default_rng(0).lognormal(size=300_000)
    figure = batch.iqr(values).plot()
    drawn = named(figure, "outliers")[0].y
    assert len(drawn) <= 10_000 and set(np.sort(values)[-1000:]) <= set(drawn)
    assert f"of which {len(drawn):,} are drawn" in figure.layout.title.subtitle.text


def test_constant_and_single_columns_can_be_plotted():
    assert sum(batch.zscore([5.0] * 20).plot().data[0].y) == 20
    for method in (batch.mahalanobis, batch.isolation_forest, batch.lof, batch.gower_lof):
        assert method(SKEWED).plot().layout.xaxis.title.text == "row"


def test_unknown_kinds_and_columns_are_named():
    with pytest.raises(sa.InputError, match="did you mean 'histogram'"):
        batch.iqr(SKEWED).plot("histogam")
    with pytest.raises(sa.InputError, match="no column 'z'"):
        batch.lof(cloud()).plot(columns=["a", "z"])


@pytest.mark.parametrize("zone", ["Europe/Berlin", "+01:00"])
def test_detect_plots_the_worst_series_first_in_the_callers_zone(zone):
    frame = hosts().assign(time=lambda frame: frame.time.dt.tz_convert(zone))
    result = sa.detect(frame, key="host", detector="robust-z")
    assert "2026-03-02 12:40" in result._repr_html_()
    figure = result.plot(top=2)
    assert [title.text for title in figure.layout.annotations] == ["value, host=db", "value, host=web"]
    assert [trace.x for trace in named(figure, "anomaly")] == [
        ("2026-03-02T12:40:00",),
        ("2026-03-02T09:20:00",),
    ]
    assert len(named(figure, "critical")) == len(named(figure, "learning")) == 2
    assert [title.text for title in result.plot(host="cache").layout.annotations] == ["value, host=cache"]
    with pytest.raises(sa.InputError, match="did you mean 'cache'"):
        result.plot(host="cach")


def test_hovering_names_a_row_by_the_callers_index():
    values = np.append(noise(29), 150)
    for data, name in (
        (values, "row 29"),
        (pd.Series(values, range(100, 130)), "row 129"),
        (pd.Series(values, pd.Index([f"<b>{n}" for n in range(30)], name="id")), "id &lt;b&gt;29"),
    ):
        for kind in ("boxplot", "histogram", "sequence"):
            marks = [
                own for own in named(batch.iqr(data, k=4).plot(kind), "outliers") if own.type == "scatter"
            ]
            assert list(marks[0].text) == [name]


def test_no_line_doubles_back_when_the_clocks_do():
    frame = over_the_clock_change().assign(time=lambda frame: frame.time.dt.tz_convert("Europe/Berlin"))
    result = sa.detect(frame, detector="robust-z")
    assert "2026-10-25 02:45+02:00" in result._repr_html_()
    figure = result.plot()
    [values], [dots], [shade] = (named(figure, name) for name in ("value", "anomaly", "critical"))
    assert (shade.x[0], shade.x[-1]) == (dots.x[0], values.x[915])

    for own, name in (
        (figure, "value"),
        (batch.iqr(frame.set_index("time").value).plot("sequence"), "values"),
    ):
        places = pd.DatetimeIndex(named(own, name)[0].x)
        assert places.is_monotonic_increasing and places.is_unique
        assert places[[0, -1]].strftime("%H:%M").tolist() == ["12:00", "06:59"]
        assert own.layout.xaxis.labelalias[str(places[905])] == "2026-10-25 02:05+01:00"


def test_a_notebook_marks_only_the_column_to_blame():
    figure = sa.detect(three_columns(), detector="mahalanobis").plot()
    assert figure.layout.annotations[0].text == "cpu"
    assert [len(dots.x) for dots in named(figure, "anomaly")] == [1, 0, 0]


def test_a_notebook_gives_a_silence_its_whole_length():
    shown = sa.detect(with_a_silence(), key="host", detector="robust-z")._repr_html_()
    assert "host=b has sent no data for 16h<" in shown and "host=c sent no data for 10h<" in shown


def test_a_notebook_gets_the_incidents_with_the_data_as_text():
    result = sa.detect(hosts(HOSTILE), key="host", detector="robust-z")
    assert repr(result) == "Result(2 incidents in 2,700 values)"
    assert "&lt;img src=x" in result._repr_html_() and "<img" not in result._repr_html_()
