"""Reading and writing files, as plain arrays and tables."""
