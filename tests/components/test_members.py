"""Whose factors an ensemble shows, and that they keep their order."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import latentdb as ldb
from fitted.handmade import domain, fitted, table, triples


def drawn(figure, column, keys=3):
    panels = figure.axes[column::keys]
    return np.transpose([[b.vertices[1, 1] for b in a.collections[0].get_paths()] for a in panels])


@pytest.mark.parametrize("fault", ["vanished", "weightless"])
def test_factors_plot_and_export_show_the_member_that_serves(fault, tmp_path):
    weights = (0.0, 1.0) if fault == "weightless" else (1.0, 1.0)
    model = fitted(triples(), ["cp(2)+bias", "cp(3)+bias"], weights=weights)
    if fault == "vanished":
        for name in ("subject", "relation", "object"):
            model.members[0].values[f"cp/{name}"][...] = 0
    own = model.factors["subject"]
    assert own.equals(model.members[1].factors["subject"]) and own.shape == (12, 3)
    assert_allclose(drawn(ldb.plot_components(model), 0), own)
    for member, expected in ((None, own), (0, model.members[0].factors["subject"])):
        model.export(tmp_path, member)
        assert_allclose(pd.read_csv(tmp_path / "subject.tsv", sep="\t", index_col=0), expected)
    with pytest.raises(ldb.Error, match=r"no member 2; choose from 0 \(cp\(2\)\+bias\), 1"):
        model.export(tmp_path, 2)


def test_each_domain_has_its_own_member():
    x, y, z = domain("x", 4), domain("y", 3), domain("z", 5)
    cells = [[0], [1]]
    tables = [table({"x": x, "y": y}, cells, name="a"), table({"x": x, "z": z}, cells, name="b")]
    model = fitted(tables, ["cp(2)", "cp(3)"])
    model.members[0].values["cp/z"][...] = 0
    assert model.factors["y"].equals(model.members[0].factors["y"])
    assert model.factors["z"].equals(model.members[1].factors["z"])
    assert model.weights is None


def test_extend_keeps_the_order_and_signs_of_components(tmp_path):
    rng = np.random.default_rng(0)
    a, b, c = (rng.standard_normal((size, 2)) for size in (9, 6, 5))
    a[8], a[:8, 0] = [0, -100], 10 * a[:8, 0]  # The new sample makes the lighter one the heavier.
    cells = pd.DataFrame(np.indices((9, 6, 5)).reshape(3, -1).T, columns=list("abc"))
    cells["value"] = np.einsum("ar,br,cr->abc", a, b, c).ravel()
    model = ldb.fit(cells[cells.a < 8], model="cp", rank=2, calibrate=False)
    for sign in (1, -1):
        new = cells[cells.a == 8].assign(value=lambda own, sign=sign: sign * own.value)
        ldb.extend(model, new).save(tmp_path / "more.ldb")
        more = ldb.load(tmp_path / "more.ldb")
        assert more.weights[1] > more.weights[0]
        assert_allclose(more.factors["b"], model.factors["b"], atol=1e-6)
        assert (more.factors["a"][:8] * model.factors["a"] > 0).all(axis=None)


def test_xarray_has_typed_coordinates_factors_and_answers():
    cells = pd.MultiIndex.from_product(
        [["p", "q", "r"], [0.5, 1, 2], pd.date_range("2024-01-01", periods=4)],
        names=["sample", "dose", "day"],
    ).to_frame(index=False)
    cells["value"] = np.arange(36) / 7
    model = ldb.fit(cells, keys=["sample", "dose", "day"], model="cp", rank=2, calibrate=False)
    out = model.to_xarray()
    rebuilt = (out.weights * out.sample_factors * out.dose_factors * out.day_factors).sum(
        "component"
    )
    assert_allclose(rebuilt, out.expected, atol=1e-4)
    one = out.expected.sel(sample="q", dose=0.5, day=np.datetime64("2024-01-03"))
    assert_allclose(one, model.predict(cells[14:15]).expected.iloc[0], rtol=1e-6)
