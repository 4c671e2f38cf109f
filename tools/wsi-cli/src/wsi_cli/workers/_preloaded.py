"""Imported last by the fork server, which has nothing to tidy and would take a second over it."""

import atexit
import gc
import os

gc.freeze()
gc.enable()
atexit.register(os._exit, 0)
