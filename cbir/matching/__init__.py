"""Votes, SNR series, poses and confidence: pure functions on arrays."""
