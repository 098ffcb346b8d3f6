"""Supervised training, and distillation from teachers with hindsight."""
