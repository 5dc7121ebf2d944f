"""The one exception that a user's mistake raises."""


class Error(ValueError):
    """A mistake in the data or the options. The message names the cause and the way out."""
