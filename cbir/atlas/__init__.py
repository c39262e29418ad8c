"""The Atlas: an image, its brain mask and its labels, as one value."""
