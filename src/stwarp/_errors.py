class AlignmentError(RuntimeError):
    """No convincing match was found. The message names the cause and what to try; nothing has been written."""


class UnusableSection(ValueError):
    """A section is empty, blank or degenerate. Among several sections, only that one is given up."""


def message_of(error: Exception) -> str:
    """Without the quotes that a KeyError puts around its text."""
    return str(error.args[0]) if isinstance(error, KeyError) else str(error) or type(error).__name__
