"""A house in a real Home Assistant, what is said in it, and how the answers are graded."""
