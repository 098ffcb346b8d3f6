"""Converting models and LoRA adapters to GGUF."""
