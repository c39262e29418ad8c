"""Training of the coordinate network, and of the T1 synthesis that follows it."""
