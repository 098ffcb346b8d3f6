"""The page, as the browser gets it. It has no build step, and no outside asset."""
