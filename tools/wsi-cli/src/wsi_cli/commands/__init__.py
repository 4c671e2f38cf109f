"""Typer commands: each reads its options and calls one workflow."""
