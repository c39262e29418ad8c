"""How alike two slices are, beyond being at the same level."""
