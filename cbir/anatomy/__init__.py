"""What a pose tells of anatomy: the brain, its regions, and registration."""
