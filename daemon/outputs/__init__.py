"""Output formats: their grammars, parsing, and the metrics that grade them."""
