"""From an input and its memories to an output. Serving and training share this code."""
