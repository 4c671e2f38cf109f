"""The command line, and the workflows behind it (`wsi_cli.workflows`)."""
