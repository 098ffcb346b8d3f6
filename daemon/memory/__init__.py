"""Memory at four levels: recall, values, and the projection into LanceDB."""
