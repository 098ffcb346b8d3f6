"""The page: its files and routes."""
