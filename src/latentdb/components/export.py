"""Factors for other programs."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import pandas as pd

from latentdb.autodiff import Parameters
from latentdb.components.factors import factors, member_at, shown, weights
from latentdb.errors import Error
from latentdb.extras import library
from latentdb.fitted import Ensemble
from latentdb.fitted.member import Member
from latentdb.models.rescal import RESCALScorer
from latentdb.spelling import free_name
from latentdb.storage.archive import FilePath, replacing
from latentdb.tables import Floats


def _tensor(members: tuple[Member, ...], at: int) -> tuple[bool, Floats, list[Floats]]:
    """Whether it is CP; its weights or else its core; and a matrix for each key."""
    member = members[0]
    scorer, alone = member.scorers[at], len(members) == len(member.recipe.model.parts) == 1
    if alone and (forms := member.factorization.kruskals):
        return True, *forms[at]
    if not alone or not isinstance(scorer, RESCALScorer):
        names = " and ".join(str(member.recipe.model) for member in members)
        raise Error(
            f"{names} with {member.recipe.likelihoods[at]} is not one CP or Tucker tensor. "
            "Fit with --model cp, tucker or rescal, or export to a folder or a .npz file."
        )
    p, core, relation = Parameters(member.values), member.values[scorer.core], scorer.table.relation
    sides = [scorer.vectors(p, key) for key in range(len(scorer.table.keys))]
    matrices = [side.value if side else np.eye(len(core)) for side in sides]
    core = core[0] if relation is None else np.moveaxis(core, 0, relation)
    return False, core.astype(np.float64), [matrix.astype(np.float64) for matrix in matrices]


def _whole(model: Ensemble, table: str | None) -> tuple[bool, Floats, list[Floats]]:
    members = (model.components,) if model.components else model.members
    return _tensor(members, model.database.tables.index(model.database.table(table)))


def to_pyttb(model: Ensemble, table: str | None) -> Any:
    (is_cp, core, matrices), pyttb = _whole(model, table), library("pyttb")
    return pyttb.ktensor(matrices, core) if is_cp else pyttb.ttensor(pyttb.tensor(core), matrices)


def to_tensorly(model: Ensemble, table: str | None) -> Any:
    (is_cp, core, matrices), tensorly = _whole(model, table), library("tensorly")
    kind = tensorly.cp_tensor.CPTensor if is_cp else tensorly.tucker_tensor.TuckerTensor
    return kind((tensorly.tensor(core), [tensorly.tensor(matrix) for matrix in matrices]))


@dataclass(frozen=True)
class _Exported:
    frames: Mapping[str, pd.DataFrame]
    weights: Floats | None
    member: Member
    """Whose parameters go with them."""


def export(model: Ensemble, path: FilePath, number: int | None) -> None:
    path, chosen = Path(path).expanduser(), None if number is None else member_at(model, number)
    suffix = "" if path.is_dir() else path.suffix.lower()
    if suffix in (".ktensor", ".txt"):
        at = model.database.tables.index(model.database.table())
        return _ktensor(*(_tensor((chosen,), at) if chosen else _whole(model, None)), path)
    if suffix != ".npz" and suffix[1:2].isalpha():
        raise Error(
            f"Factors cannot be written to a {suffix} file. Name a folder, a .npz file, or a "
            f".ktensor file for MATLAB's Tensor Toolbox. For a folder of that name, make it first."
        )
    if chosen:
        exported = _Exported(chosen.factors, chosen.weights, chosen)
    else:
        exported = _Exported(factors(model), weights(model), shown(model) or model.members[0])
    return (_npz if suffix == ".npz" else _folder)(exported, path)


def _folder(exported: _Exported, path: Path) -> None:
    frames, sizes = list(exported.frames.items()), exported.weights
    if not frames:
        raise Error(f"{exported.member.recipe.model} has no factors. Export to a .npz file.")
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


def _npz(exported: _Exported, path: Path) -> None:
    arrays = {f"parameters/{name}": array for name, array in exported.member.values.items()}
    for name, frame in exported.frames.items():
        arrays[f"factors/{name}"] = frame.to_numpy()
        arrays[f"labels/{name}"] = np.array(frame.index.tolist(), str)
    if exported.weights is not None:
        arrays["weights"] = exported.weights
    with replacing(path) as file:
        np.savez(file, **arrays)


def _ktensor(is_cp: bool, weights: Floats, matrices: list[Floats], path: Path) -> None:
    """Tensor Toolbox's text, which its `import_data` reads."""
    if not is_cp:
        raise Error("A ktensor holds CP, not a model with a core. Use a .npz file.")
    with replacing(path) as file:
        sizes = " ".join(str(len(matrix)) for matrix in matrices)
        file.write(f"ktensor\n{len(matrices)}\n{sizes}\n{len(weights)}\n".encode())
        np.savetxt(file, weights[None], "%.16e")
        for matrix in matrices:
            file.write(f"matrix\n2\n{len(matrix)} {len(weights)}\n".encode())
            np.savetxt(file, matrix, "%.16e")
