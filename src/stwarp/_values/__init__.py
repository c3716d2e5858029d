"""The small immutable values that users hold."""
