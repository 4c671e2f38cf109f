"""Imported first by the fork server. Libraries make no garbage, so none is looked for."""

import gc

gc.disable()
