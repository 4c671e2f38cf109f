"""Multiple-instance models, one to a file. `registry` lists them."""
