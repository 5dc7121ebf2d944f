"""The calls, and the object that users hold."""
