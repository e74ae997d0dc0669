"""Action distributions over a network's outputs, one in each file."""
