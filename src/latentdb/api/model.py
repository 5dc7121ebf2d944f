"""The object that users hold. Each call imports what it needs, so that a command starts quickly."""

import html
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from latentdb.answers.summary import sentences
from latentdb.errors import Error
from latentdb.fitted.ensemble import Ensemble, check_missing
from latentdb.storage import manifest
from latentdb.storage.archive import FilePath
from latentdb.tables import Database, Floats

if TYPE_CHECKING:
    from pandas import DataFrame

    from latentdb.study.bootstrap import Bands

PREVIEW_WORK, PREVIEW_ROWS = 5e10, 10_000_000


class FittedModel(Ensemble):
    """A probabilistic database: tables, and an answer for every cell that they do not list.

    `table` picks one table, or one column as TABLE.COLUMN. `missing` is the share of true facts
    assumed to be unlisted, by default the fit's. `names` is a file or frame of id and name.
    """

    after_saving: Callable[[], None] | None = None
    """Removes the fit's checkpoint, which is kept until the model is safe."""

    def _missing(self, missing: float | None) -> float | None:
        return self.missing if missing is None else check_missing(missing)

    def _named(self, names: Any) -> Database:
        """The database, with the names that one call was given."""
        if names is None:
            return self.database
        from latentdb.readers import with_names

        return with_names(self.database, names)

    def _timeless(self, call: str) -> None:
        if "time" in self.database.options:
            raise Error(
                f"{call} is not for a model with a time, which forecasts through predict, fill, "
                "suggest and query. Fit another without time."
            )

    def predict(
        self,
        cells: Any = None,
        *,
        table: str | None = None,
        missing: float | None = None,
        explain: bool = False,
        names: Any = None,
    ) -> "DataFrame":
        """An answer for each row of a file, frame or list, in order; by default for the blanks.

        For several columns, it is one row for each blank value.
        """
        from latentdb.api.predicting import predict

        return predict(self, cells, table, self._missing(missing), explain, self._named(names))

    def fill(
        self,
        data: Any,
        *,
        output: FilePath | None = None,
        table: str | None = None,
        details: bool = False,
        repair: float | None = None,
    ) -> Any:
        """The data with its blanks filled: a frame, or a dict of them by table name.

        With `output`, a file or a folder, it is written there instead. `details` adds columns that
        say which values were filled, and how surely. `repair` also replaces each value whose
        `error_probability` is at least that with its `likely` one.
        """
        from latentdb.api.filling import fill

        if repair is not None:
            self._timeless("repair")
        return fill(self, data, output, table=table, details=details, repair=repair)

    def suggest(
        self,
        where: Mapping[str, Any] | None = None,
        top: int = 20,
        per: str | None = None,
        include_known: bool = False,
        *,
        table: str | None = None,
        missing: float | None = None,
        explain: bool = False,
        names: Any = None,
        exact: bool = False,
    ) -> "DataFrame":
        """The unlisted cells with the highest answer, overall or `per` label of one key.

        `where` maps keys to a label, or to a list of them. A search of over a billion possible
        facts keeps to learnt types and rules, unless it is `exact`.
        """
        from latentdb.answers.suggest import suggest

        if "time" in self.database.options:
            from latentdb.api.forecasting import suggested

            return suggested(self, table, self._named(names), where, top, per, explain)
        known = self.answerer(table), self.label_counts, self._missing(missing)
        own = self._named(names).names
        return suggest(*known, own, where, top, per, include_known, explain, exact=exact)

    def preview(self) -> "DataFrame | None":
        """A few suggestions for the first table, or None if there are none or they are slow."""
        from latentdb.answers.suggest import suggest

        if sum(map(len, self.database.tables)) > PREVIEW_ROWS or "time" in self.database.options:
            return None
        try:
            known = self.answerers[0], self.label_counts, self.missing
            frame = suggest(*known, self.database.names, top=5, limit=PREVIEW_WORK, exact=True)
        except Error:
            return None
        return frame if len(frame) else None

    def surprises(
        self, top: int = 20, *, table: str | None = None, names: Any = None
    ) -> "DataFrame":
        """The listed values that are likeliest to be errors, with what they may have been."""
        from latentdb.api.surprises import surprises

        return surprises(self, table, top, self._named(names))

    def similar(
        self, label: Any, top: int = 20, *, domain: str | None = None, names: Any = None
    ) -> "DataFrame":
        """The labels of the same domain whose vectors are nearest, by cosine."""
        from latentdb.answers.frames import with_names
        from latentdb.components.similar import similar

        self._timeless("similar")
        frame = similar(self, label, top, domain)
        own = {frame.columns[0]: self.database.domains[frame.columns[0]]}
        return with_names(frame, own, self._named(names).names)

    def rules(
        self, top: int = 20, *, relation: Any = None, table: str | None = None, names: Any = None
    ) -> "DataFrame":
        """The rules learnt from a graph, each with its `weight`, `support` and `confidence`."""
        from latentdb.answers.rules import rules

        asked = [own for own in self.answerers if own.table in self.database.tables_of(table)]
        return rules(asked, top, relation, self._named(names).names)

    def query(
        self,
        sql: str,
        *,
        data: Any = None,
        missing: float | None = None,
        seed: int = 0,
        names: Any = None,
    ) -> "DataFrame":
        """The rows that a SELECT statement may return, each with its `probability`.

        `data` is the fitted data, for the columns that the model left out.
        """
        from latentdb.answers.query import query

        if "time" in self.database.options:
            from latentdb.api.forecasting import queried

            if missing is not None:
                raise Error("Under time, the past is exactly what is listed. Leave missing out.")
            return queried(self, self._catalog, sql, data, seed, self._named(names))
        given = data, self._missing(missing), seed, self._named(names)
        return query(self.answerers, self._catalog, sql, *given)

    @cached_property
    def _catalog(self) -> Any:
        from latentdb.queries import Catalog

        return Catalog(self.database)

    def sample(
        self,
        seed: int = 0,
        *,
        table: str | None = None,
        missing: float | None = None,
        names: Any = None,
    ) -> "DataFrame":
        """A possible world."""
        from latentdb.answers.frames import with_names
        from latentdb.answers.sample import sample

        self._timeless("sample")
        answerer = self.answerer(table)
        frame = sample(answerer, self._missing(missing), seed)
        return with_names(frame, answerer.table.domain_of, self._named(names).names)

    def scores(self, cells: Any, table: str | None = None) -> Floats:
        """The raw score z of cells given as label numbers, of shape (keys, cells)."""
        answerer, cells = self.answerer(table), np.asarray(cells)
        shape = answerer.table.shape
        if cells.ndim != 2 or len(cells) != len(shape) or cells.dtype.kind not in "iu":
            raise Error(f"Give integers of shape ({len(shape)}, cells), or labels to `predict`.")
        if cells.size and (cells.min() < 0 or (cells.max(axis=1) >= shape).any()):
            raise Error(f"A label number is outside the table's shape, {shape}.")
        return answerer.scores(cells.astype(np.int32, copy=False))

    @property
    def parameters(self) -> Mapping[str, Any]:
        """The first member's arrays, as they were fitted."""
        return self.members[0].values

    @property
    def factors(self) -> "dict[str, DataFrame]":
        """Labels by components, for each key and domain. CP's columns have unit length."""
        from latentdb.components.factors import factors

        return factors(self)

    @property
    def weights(self) -> Floats | None:
        """The sizes of CP's components, as in `factors`. None for other models."""
        from latentdb.components.factors import weights

        return weights(self)

    def diagnostics(
        self, ranks: Iterable[int] | None = None, *, refit: bool = True, seed: int = 0
    ) -> dict[str, Any]:
        """How well CP's components hold; docs/components.md describes the figures.

        `stability` and `split_half` take further fits, unless the fit made them; without `refit`
        they are then None. `ranks` are studied afresh, for the frame of that name.
        """
        from latentdb.study.diagnostics import diagnostics
        from latentdb.study.tensors import effort_of

        with effort_of(seed) as effort:
            return diagnostics(self, ranks, refit, effort)

    def bootstrap(self, n: int = 200, *, level: float = 0.9, seed: int = 0) -> "Bands":
        """`lower` and `upper` bounds of CP's `factors`, from `n` fits to resampled data."""
        from latentdb.study.bootstrap import bootstrap
        from latentdb.study.subject import Subject
        from latentdb.study.tensors import effort_of

        with effort_of(seed) as effort:
            return bootstrap(Subject.of(self, "bootstrap", effort), n, level)

    def project(self, data: Any, key: str | None = None) -> "DataFrame":
        """The rows of `factors[key]` that the data's labels would get. The model stays as it is."""
        from latentdb.study.projection import project
        from latentdb.study.subject import Subject
        from latentdb.study.tensors import effort_of

        with effort_of(0) as effort:
            return project(Subject.of(self, "project", effort), data, key)

    def to_pyttb(self, table: str | None = None) -> Any:
        """A `ktensor` for CP, or a `ttensor` for Tucker and RESCAL."""
        from latentdb.components.export import to_pyttb

        return to_pyttb(self, table)

    def to_tensorly(self, table: str | None = None) -> Any:
        """A `CPTensor` for CP, or a `TuckerTensor` for Tucker and RESCAL."""
        from latentdb.components.export import to_tensorly

        return to_tensorly(self, table)

    def to_xarray(self, table: str | None = None, *, cells: bool = True) -> Any:
        """A Dataset of CP's weights and factors, and with `cells` of every cell's answer."""
        from latentdb.components.labelled import to_xarray

        return to_xarray(self, table, cells)

    def export(self, path: FilePath, member: int | None = None) -> None:
        """Write `factors`, or those of one of `members`: to a .npz file, a .ktensor or .txt file,
        or else a folder of TSV."""
        from latentdb.components.export import export

        self._timeless("export")
        export(self, path, member)

    def save(self, path: FilePath) -> None:
        manifest.save(self, path)
        if self.after_saving:
            with suppress(OSError):
                self.after_saving()
            self.after_saving = None

    def __str__(self) -> str:
        from latentdb.readers import describe

        return "\n".join([describe(self.database), *sentences(self)])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return f'<pre style="white-space: pre-wrap">{html.escape(str(self))}</pre>'


def load(path: FilePath, likelihood: Any = None) -> FittedModel:
    """Open a saved model. One fitted with your own loss needs it again, or a list of several."""
    return manifest.load(path, likelihood, FittedModel)
