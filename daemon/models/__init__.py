"""Inference: the local token model, remote chat models, and the embedder."""
