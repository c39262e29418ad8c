"""The Model: networks, mean templates and calibration, as one value and one file."""
