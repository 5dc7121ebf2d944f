"""From several trials to one model."""
