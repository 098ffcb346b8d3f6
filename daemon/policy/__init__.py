"""The quantized model: getting it, running it, and keeping it running."""
