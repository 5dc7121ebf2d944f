"""Forecasts under `time`: each answer reads only what came before it. See docs/time.md."""

from latentdb.forecasting.events import Events
from latentdb.forecasting.forecaster import Forecaster, Unserved
from latentdb.forecasting.ledger import ledger_of
from latentdb.forecasting.timeline import is_timed, time_columns, with_time

__all__ = ["Events", "Forecaster", "Unserved", "is_timed", "ledger_of", "time_columns", "with_time"]
