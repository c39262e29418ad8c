"""The methods that describe a slice, one to a file, behind `method.Method`."""
