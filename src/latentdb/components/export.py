"""Factors for other programs."""

from importlib import import_module
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import pandas as pd

from latentdb.answers.frames import free_name
from latentdb.autodiff import Parameters
from latentdb.components.factors import factors, kruskals, weights
from latentdb.errors import Error
from latentdb.fitted import Ensemble
from latentdb.models.rescal import RESCALScorer
from latentdb.storage.archive import FilePath, replacing
from latentdb.tables import Floats


def _tensor(model: Ensemble, table: str | None) -> tuple[bool, Floats, list[Floats]]:
    """Whether it is CP; its weights or else its core; and a matrix for each key."""
    at, member = model.answerers.index(model.answerer(table)), model.members[0]
    scorer, alone = member.scorers[at], len(model.members) == 1
    if alone and (forms := kruskals(member)):
        return True, *forms[at]
    if not alone or not isinstance(scorer, RESCALScorer):
        names = " and ".join(str(member.recipe.model) for member in model.members)
        raise Error(
            f"{names} with {member.recipe.likelihoods[at]} is not one CP or Tucker tensor. "
            "Fit with --model cp, tucker or rescal, or export to a folder or a .npz file."
        )
    p, core, relation = Parameters(member.values), member.values[scorer.core], scorer.table.relation
    sides = [scorer.vectors(p, key) for key in range(len(scorer.table.keys))]
    matrices = [side.value if side else np.eye(len(core)) for side in sides]
    core = core[0] if relation is None else np.moveaxis(core, 0, relation)
    return False, core.astype(np.float64), [matrix.astype(np.float64) for matrix in matrices]


def _library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise Error(f"This needs {name}. Install it with: pip install {name}") from None


def to_pyttb(model: Ensemble, table: str | None) -> Any:
    (is_cp, core, matrices), pyttb = _tensor(model, table), _library("pyttb")
    return pyttb.ktensor(matrices, core) if is_cp else pyttb.ttensor(pyttb.tensor(core), matrices)


def to_tensorly(model: Ensemble, table: str | None) -> Any:
    (is_cp, core, matrices), tensorly = _tensor(model, table), _library("tensorly")
    kind = tensorly.cp_tensor.CPTensor if is_cp else tensorly.tucker_tensor.TuckerTensor
    return kind((tensorly.tensor(core), [tensorly.tensor(matrix) for matrix in matrices]))


def export(model: Ensemble, path: FilePath) -> None:
    path = Path(path).expanduser()
    suffix = "" if path.is_dir() else path.suffix.lower()
    writers = {".npz": _npz, ".ktensor": _ktensor, ".txt": _ktensor}
    if suffix not in writers and suffix[1:2].isalpha():
        raise Error(
            f"Factors cannot be written to a {suffix} file. Name a folder, a .npz file, or a "
            f".ktensor file for MATLAB's Tensor Toolbox. For a folder of that name, make it first."
        )
    writers.get(suffix, _folder)(model, path)


def _folder(model: Ensemble, path: Path) -> None:
    frames, sizes = list(factors(model).items()), weights(model)
    if not frames:
        raise Error(f"{model.members[0].recipe.model} has no factors. Export to a .npz file.")
    if sizes is not None:
        frames.append(("weights", pd.DataFrame({"weight": sizes}).rename_axis("component")))
    try:
        path.mkdir(exist_ok=True)
    except OSError as error:
        raise Error(f"Cannot make the folder {path}: {error.strerror}. Name another.") from None
    taken: list[str] = []
    for name, frame in frames:
        taken.append(free_name(quote(name, safe=" "), taken))
        with replacing(path / f"{taken[-1]}.tsv") as file:
            frame.to_csv(file, sep="\t", lineterminator="\n")


def _npz(model: Ensemble, path: Path) -> None:
    arrays = {f"parameters/{name}": array for name, array in model.members[0].values.items()}
    for name, frame in factors(model).items():
        arrays[f"factors/{name}"] = frame.to_numpy()
        arrays[f"labels/{name}"] = np.array(frame.index.tolist(), str)
    if (sizes := weights(model)) is not None:
        arrays["weights"] = sizes
    with replacing(path) as file:
        np.savez(file, **arrays)


def _ktensor(model: Ensemble, path: Path) -> None:
    """Tensor Toolbox's text, which its `import_data` reads."""
    is_cp, weights, matrices = _tensor(model, None)
    if not is_cp:
        raise Error(f"A ktensor holds CP, not {model.members[0].recipe.model}. Use a .npz file.")
    with replacing(path) as file:
        sizes = " ".join(str(len(matrix)) for matrix in matrices)
        file.write(f"ktensor\n{len(matrices)}\n{sizes}\n{len(weights)}\n".encode())
        np.savetxt(file, weights[None], "%.16e")
        for matrix in matrices:
            file.write(f"matrix\n2\n{len(matrix)} {len(weights)}\n".encode())
            np.savetxt(file, matrix, "%.16e")
