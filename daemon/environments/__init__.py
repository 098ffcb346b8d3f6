"""The built-in practice environments. Each is an entry point, like any plug-in."""
