"""Other programs' formats for datasets, knowledge, skills and weights."""
