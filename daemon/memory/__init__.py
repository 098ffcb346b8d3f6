"""Trajectory memory: embedding, recall, and the projection into LanceDB."""
