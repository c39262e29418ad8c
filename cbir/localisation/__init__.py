"""The default method: from matched descriptors to a pose and an SNR series."""
