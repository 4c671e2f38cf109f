"""Sources of pixels, one for each kind of file. `registry` picks among them."""
