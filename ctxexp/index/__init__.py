"""`Index`: a re-ranked search for one query at a time, with updates and storage. See docs/index.md."""

from ctxexp.index.core import Index

__all__ = ["Index"]
