"""Measures of ranked lists. This is the only package that reads labels."""
