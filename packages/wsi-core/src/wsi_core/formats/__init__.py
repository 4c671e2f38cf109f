"""Feature files: ours and other tools'. `registry` lists the readers."""
