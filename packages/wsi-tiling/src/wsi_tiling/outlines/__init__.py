"""Outlines on a slide, and their files. `registry` lists the readers."""
