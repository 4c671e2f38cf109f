"""Segmentation networks. `registry` lists them."""
