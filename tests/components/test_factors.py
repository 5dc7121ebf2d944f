"""Factors, nearest labels, and tensors for other programs."""

import numpy as np
import pandas as pd
import pytest
import pyttb
from numpy.testing import assert_allclose

from fitted.handmade import KEYS, domain, every_cell, fitted, table, triples
from latentdb.errors import Error


def dense(model):
    return model.scores(every_cell(model)).reshape(model.database.tables[0].shape)


def pairs():
    people = domain("entity", 6)
    return table({"a": people, "b": people}, [[0], [1]])


@pytest.mark.parametrize("name", ["cp(5)", "cp(5, tied=True)", "cp(5, constant=True)"])
def test_cp_has_unit_columns_descending_weights_and_fixed_signs(name):
    model = fitted(triples(), name)
    matrices = [model.factors[key].to_numpy() for key in KEYS]
    assert_allclose(np.einsum("j,aj,bj,cj->abc", model.weights, *matrices), dense(model), atol=1e-5)
    assert_allclose([np.linalg.norm(matrix, axis=0) for matrix in matrices], 1)
    assert (np.diff(model.weights) <= 0).all() and model.weights[-1] >= 0
    assert all((matrix.max(axis=0) >= -matrix.min(axis=0)).all() for matrix in matrices[::2])
    assert ("entity" in model.factors) == ("tied" in name)
    assert list(model.factors["subject"].index[:2]) == ["e0", "e1"]


def test_other_models_give_their_own_vectors():
    model = fitted(triples(), "rescal(3)+bias")
    a, w = (model.factors[name].to_numpy() for name in ("entity", "relation"))
    assert_allclose(a, model.parameters["rescal/entity"])
    assert w.shape == (3, 9) and model.weights is None


@pytest.mark.parametrize("data", [triples(), pairs()])
@pytest.mark.parametrize("name", ["cp(3, tied=True)", "rescal(3, constant=True)", "tucker(2)"])
def test_other_libraries_rebuild_the_scores(data, name):
    model = fitted(data, name)
    assert_allclose(model.to_pyttb().full().data, dense(model), atol=1e-5)
    assert_allclose(model.to_tensorly().to_tensor(), dense(model), atol=1e-5)


@pytest.mark.parametrize("name", ["mlp(3)", "cp(2)+bias", ["cp(2)", "cp(3)"]])
def test_other_tensors_are_refused_by_name(name):
    with pytest.raises(Error, match=r"(mlp|cp)\(.* is not one CP or Tucker"):
        fitted(triples(), name).to_pyttb()


def test_export(tmp_path):
    model = fitted(table({"../a": domain("x", 4), "weights": domain("y", 3)}, [[0], [1]]), "cp(2)")
    for name in ("out", "out.npz", "out.ktensor"):
        model.export(tmp_path / name)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "out.ktensor", "out.npz"]
    read = pd.read_csv(tmp_path / "out" / "..%2Fa.tsv", sep="\t", index_col=0)
    assert_allclose(read, model.factors["../a"])
    assert_allclose(pd.read_csv(tmp_path / "out/weights_.tsv", sep="\t").weight, model.weights)
    with np.load(tmp_path / "out.npz") as arrays:
        assert list(arrays["labels/weights"]) == ["y0", "y1", "y2"]
        assert_allclose(arrays["factors/weights"], model.factors["weights"])
    tensor = pyttb.import_data(str(tmp_path / "out.ktensor"))
    assert_allclose(tensor.full().data, dense(model), atol=1e-5)


def test_similar_is_the_cosine_over_all_of_a_labels_vectors():
    model = fitted(triples(), "cp(4)")
    vectors = np.hstack([model.parameters["cp/subject"], model.parameters["cp/object"]])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    order = np.argsort(-(vectors @ vectors[3]))[1:5]
    found = model.similar("e3", top=4)
    assert list(found.entity) == [f"e{n}" for n in order]
    assert_allclose(found.similarity, vectors[order] @ vectors[3], atol=1e-6)


def test_similar_names_its_problems():
    model = fitted(table({"a": domain("x1", 4), "b": domain("x2", 3)}, [[0], [1]]))
    with pytest.raises(Error, match="--domain: x1, x2"):
        model.similar("x0")
    assert len(model.similar("x0", domain="b")) == 2
    with pytest.raises(Error, match="no label 'zed'"):
        model.similar("zed")
    with pytest.raises(Error, match="no vectors"):
        fitted(triples(), "bias").similar("e1")


def test_export_refuses_a_file_type_that_it_cannot_write(tmp_path):
    model = fitted(table({"a": domain("x", 4), "b": domain("y", 3)}, [[0], [1]]), "cp(2)")
    for name in ("x.mat", "x.h5", "x.csv"):
        with pytest.raises(Error, match="cannot be written to a"):
            model.export(tmp_path / name)
    assert not list(tmp_path.iterdir())
    (tmp_path / "made.first").mkdir()
    for name in ("made.first", "run.2"):
        model.export(tmp_path / name)
        assert (tmp_path / name / "a.tsv").exists()
