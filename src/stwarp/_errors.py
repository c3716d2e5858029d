class AlignmentError(RuntimeError):
    """No convincing match was found. The message names the cause and what to try; nothing has been written."""


class UnusableSection(ValueError):
    """A section is empty, blank or degenerate. Among several sections, only that one is given up."""
