"""A policy that is another program's server."""
