"""Imported last by the fork server: the collector need never walk the libraries before it."""

import gc

gc.freeze()
