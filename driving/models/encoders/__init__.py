"""The built-in networks, by what they read. Only `route_features` works without torch."""
