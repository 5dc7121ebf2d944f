"""Forecasts under `time`: each answer reads only what came before it. See docs/time.md."""

from latentdb.forecasting.forecaster import Forecaster, Unserved
from latentdb.forecasting.timeline import is_timed, time_columns, with_time

__all__ = ["Forecaster", "Unserved", "is_timed", "time_columns", "with_time"]
