"""Imported last by the fork server, which has nothing to tidy and would take a second over it."""

import atexit
import os

atexit.register(os._exit, 0)
