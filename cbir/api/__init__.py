"""One file for each public call, with its result type."""
