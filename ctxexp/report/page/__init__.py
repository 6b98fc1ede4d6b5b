"""The HTML pages of a run and of a sweep. Each is a self-contained file that works offline."""
