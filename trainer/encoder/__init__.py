"""Tuning the embedder."""
