"""Fine-tuning a small encoder to classify an input, and to tag the words of its fields."""
