"""Threads, files, progress, the cache and torch devices."""
