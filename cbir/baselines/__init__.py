"""The classic keypoint methods, tissue classes and pairwise measures."""
