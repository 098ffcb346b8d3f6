"""The slow loop: when to train, the trainer's job, and the swap."""
