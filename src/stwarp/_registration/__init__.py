"""Registration problems: from sections to a fitted map and a verdict on it."""
