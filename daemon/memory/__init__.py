"""Retrieval: trajectories, notes, their measured values, and the projection into LanceDB."""
