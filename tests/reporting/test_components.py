from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex

import latentdb as ldb
from fitted.handmade import domain, fitted, table, triples
from latentdb.reporting.canvas import COLORS, short
from latentdb.reporting.groups import OTHER
from latentdb.tables import Box, Domain


def texts(figure):
    root = ElementTree.fromstring(figure.svg())
    return [(node.text or "").strip() for node in root.findall(".//{*}text")]


def heights(axes):
    return [bar.vertices[1, 1] for bar in axes.collections[0].get_paths()]


def colors(axes):
    return [to_hex(color) for color in axes.collections[0].get_facecolors()]


def counts(**keys):
    cells = Box.whole(tuple(map(len, keys.values()))).sample(50, np.random.default_rng(0))
    return table(keys, np.unique(cells, axis=1), kind="counts")


def ordered(name, labels, order):
    return Domain(name, np.array(list(map(str, labels)), object), order)


def test_bars_are_the_factors():
    model = fitted(triples(), "cp(4)")
    figure = ldb.plot_components(model, top=3)
    grid = np.reshape(figure.axes, (3, 3))
    assert [axes.get_title() for axes in grid[0]] == ["subject", "relation", "object"]
    for column, key in zip(grid.T, ["subject", "relation", "object"], strict=True):
        labels = [label.get_text() for label in column[-1].get_xticklabels()]
        assert labels == list(model.factors[key].index)
        np.testing.assert_allclose([heights(a) for a in column], model.factors[key].T[:3])
    assert f"{model.weights[0]:.3g}" in texts(figure)


def test_many_labels_show_the_top_ones():
    model = fitted(triples(entities=500), "cp(2)")
    shown = [text.get_text() for text in ldb.plot_components(model).axes[3].texts]
    assert shown == list(model.factors["subject"][1].abs().nlargest(6).index)


def test_dates_and_numbers_are_lines_at_their_true_distances():
    steps = [1, 2, 3, 10, 11, 20, 30]
    days = ordered("day", [f"2024-01-{n:02}" for n in steps], "date")
    model = fitted(counts(day=days, depth=ordered("depth", steps, "number")), "cp(1)", "poisson")
    model.parameters["cp/depth"].sort(axis=0)
    for axes, key in zip(ldb.plot_components(model).axes, ["day", "depth"], strict=True):
        x, y = axes.lines[0].get_data()
        np.testing.assert_allclose((x - x[0]) / (x[1] - x[0]) + 1, steps)
        np.testing.assert_allclose(y, model.factors[key][0])


def test_a_long_line_keeps_its_peak():
    hours = replace(ordered("hour", range(50_001), "number"), bin="1")
    model = fitted(counts(hour=hours, site=domain("site", 2)), "cp(1)", "poisson")
    y = ldb.plot_components(model).axes[0].lines[0].get_ydata()
    assert len(y) <= 2000
    assert y.max() == model.factors["hour"][0].max()


def test_numbered_things_are_not_lines():
    model = fitted(counts(user=ordered("user", range(900), "number"), b=domain("b", 2)), "cp(2)")
    assert len(ldb.plot_components(model).axes[0].texts) == 6


@pytest.mark.parametrize(("name", "size"), [("axis0", 12), ("axis0", 150), ("sample", 150)])
def test_no_line_joins_unordered_samples(name, size):
    model = fitted(
        counts(**{name: ordered(name, range(size), "number")}, b=domain("b", 2)), "cp(2)"
    )
    if name == "sample":  # As when samples are listed group by group.
        model.parameters["cp/sample"].sort(axis=0)
    axes = ldb.plot_components(model).axes[0]
    assert max(len(line.get_xdata()) for line in axes.lines) == 2
    line = ldb.plot_components(model, axes={name: "linear"}).axes[0].lines[0]
    assert len(line.get_xdata()) == size


def test_a_figure_for_print_has_log_doses_value_ticks_and_whole_names():
    long = "interleukin 2, wild type, bivalent Fc fusion"
    keys = {
        "dose": ordered("dose", [0.001, 0.01, 0.1, 1, 10], "number"),
        "with_control": ordered("with_control", [0, 1, 4, 16, 64, 256], "number"),
        "ligand": ordered("ligand", [long, "b"], None),
    }
    figure = ldb.plot_components(fitted(counts(**keys), "cp(1)"))
    assert [axes.get_xscale() for axes in figure.axes] == ["log", "symlog", "linear"]
    assert {long, "0.01"} <= set(texts(figure))
    figure.draw_without_rendering()
    assert all(len(axes.get_yticks()) > 1 for axes in figure.axes)
    assert figure.axes[2].get_tightbbox().y0 > 0


@pytest.mark.parametrize("form", ["frame", "indexed", "series", "dict", "file"])
def test_labels_are_grouped_and_coloured(form, tmp_path):
    model = fitted(triples(entities=5, facts=20), "cp(1)")
    frame = pd.DataFrame({"who": ["e3", "e0", "e1", "e2", "zed"], "clan": list("ababa"), "n": 1})
    frame.to_csv(tmp_path / "people.csv", index=False)
    clans = frame.set_index("who")["clan"]
    forms = {"frame": frame, "indexed": frame.set_index("who"), "file": tmp_path / "people.csv"}
    metadata = (forms | {"series": clans, "dict": clans.to_dict()})[form]
    figure = ldb.plot_components(model, metadata=metadata, color="clan")
    for axes, key in ((figure.axes[0], "subject"), (figure.axes[2], "object")):
        assert colors(axes) == [COLORS[0], COLORS[0], COLORS[1], COLORS[1], OTHER]
        np.testing.assert_allclose(heights(axes), model.factors[key][0].iloc[[1, 3, 0, 2, 4]])
    assert {"clan", "a", "b", "other or none"} <= set(texts(figure))


def test_many_values_are_ranges_and_many_names_are_cut():
    model, labels = fitted(triples(entities=40), "cp(1)"), [f"e{n}" for n in range(40)]
    ages = ldb.plot_components(model, metadata=pd.Series(range(40), labels))
    assert {"0 to 7", "32 to 39"} <= set(texts(ages))
    towns = ldb.plot_components(model, metadata={label: f"t{label}" for label in labels})
    assert colors(towns.axes[0]).count(OTHER) == 40 - len(COLORS)


def test_other_models_show_principal_axes():
    model = fitted(triples(), "rescal(3)")
    figure, vectors = ldb.plot_components(model), model.factors["entity"].to_numpy(float)
    assert figure.axes[0].get_title() == "subject, object"
    drawn = np.transpose([heights(axes) for axes in figure.axes[::2]])
    centred = vectors - vectors.mean(axis=0)
    np.testing.assert_allclose(drawn @ drawn.T, centred @ centred.T, atol=1e-5)
    assert (np.diff(drawn.var(axis=0)) < 0).all()


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("bias", {}, "no components"),
        ("cp(2)", {"top": 0}, "from 1 to 100"),
        ("cp(2)", {"table": "other"}, "no table 'other'"),
        ("cp(2)", {"axes": {"dose": "log"}}, "no key 'dose'; choose from subject"),
        ("cp(2)", {"axes": {"subject": "log"}}, "can be labels"),
        ("cp(2)", {"bands": ({}, {})}, "bootstrap"),
        ("cp(2)", {"color": "clan"}, "metadata="),
        ("cp(2)", {"metadata": {"ann": "a"}}, "No label"),
        ("cp(2)", {"metadata": {"who": ["e0"], "a": [1], "b": [2]}}, "color=: a, b"),
        ("cp(2)", {"metadata": {"who": ["e0"], "a": [1]}, "color": "b"}, "no column 'b'"),
    ],
)
def test_mistakes_are_named(name, options, words):
    with pytest.raises(ldb.Error, match=words):
        ldb.plot_components(fitted(triples(), name), **options)


def test_long_labels_keep_both_ends():
    assert short("http://example.org/people/ann", 16) == "http://…ople/ann"
    assert short("東京都千代田区丸の内一丁目", 12) == "東京…一丁目"
    assert short("x" * 16, 16) == "x" * 16


def test_a_saved_figure_reads_no_label_as_a_formula(tmp_path):
    odd = ordered("odd", ["$\\frac{$", "$5 to $6"], None)
    figure = ldb.plot_components(fitted(counts(odd=odd, b=domain("b", 2)), "cp(1)"))
    figure.savefig(tmp_path / "a.png")
    figure.savefig(tmp_path / "a.svg")
    assert ">$5 to $6</text>" in (tmp_path / "a.svg").read_text(encoding="utf-8")
