"""Readers of example files, for the commands and for the page's uploads."""
