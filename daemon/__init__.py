"""The always-on process and its command line."""
