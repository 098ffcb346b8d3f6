"""Standing in front of the owner's larger model, and taking over what is proved."""
