"""Standard executors for `workflows.Run`: processes on this machine, or a Dask cluster."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
