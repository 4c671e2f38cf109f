"""GCUNet: outlining tertiary lymphoid structures and grading their maturity."""

import lazy_loader

# The screen and the scores should not wait for timm and DGL. The names are in __init__.pyi.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
