"""llama.cpp in a supervised worker process."""
