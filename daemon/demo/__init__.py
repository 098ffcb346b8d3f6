"""`habitd demo`. Its examples are model-written and model-labelled."""
