"""The one import of DGL, made safe."""

import os
import sys
from types import ModuleType

# Unset, DGL writes a settings file in the home folder and prints about it on stdout.
os.environ["DGLBACKEND"] = "pytorch"
# GraphBolt, which nothing here uses, loads a library that was built for torch 2.2 alone.
sys.modules.setdefault("dgl.graphbolt", ModuleType("dgl.graphbolt"))

import dgl  # noqa: E402
from dgl import DGLGraph  # noqa: E402

__all__ = ["DGLGraph", "dgl"]
