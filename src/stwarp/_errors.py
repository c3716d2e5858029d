class AlignmentError(RuntimeError):
    """No convincing match was found. The message names the cause and what to try; nothing has been written."""
