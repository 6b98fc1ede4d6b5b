"""From settings to a run directory, through the cache."""
