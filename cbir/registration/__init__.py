"""The affine of a whole volume to the atlas."""
