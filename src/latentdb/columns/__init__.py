"""Predicting a column from its row and the rows related to it.

`predictable(database)` names the columns that can be, and `fitting.fit_column` gives one a
`Predictor`. A fitted model answers through `fitted.column.ColumnAnswerer`. Both entry points below
give `Numbers` (for numbers, and for dates as days since 1970) or `Classes` (over the label numbers
of the column's domain; 0 and 1 for a truth), with one distribution for each row.

Answers for rows, seen or not. `model.predictors` holds the tables' names that this works for:

    view, places = with_rows(model.view, read_records(data, model.database))
    answers = model.answerer(records.tables[column]).for_rows(places[records.name][rows], view)
    answers.expected, answers.interval()        # Numbers
    answers.best(), answers.dense()             # Classes

Without a view, the rows are those of the model's own records. A row's own value is never read.

A second opinion on each known value, from quick fits that saw neither it nor wild numbers. It needs
no fitted predictor, takes one thread, and `seconds` says how hard it tries:

    rows, answers, _ = checking.out_of_fold(Target(model.view, records.name, column), seconds)
    answers.cdf(target.numbers[rows]), answers.sf(target.numbers[rows])     # Numbers
    answers.chance(target.labels[rows]), answers.best()                     # Classes
"""

from latentdb.columns.distributions import Classes, Numbers
from latentdb.columns.given import with_rows
from latentdb.columns.predictor import Predictor
from latentdb.columns.target import Target, predictable

__all__ = ["Classes", "Numbers", "Predictor", "Target", "predictable", "with_rows"]
