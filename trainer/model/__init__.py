"""The model that is trained: its tokens, forward pass, sampler and optimiser."""
