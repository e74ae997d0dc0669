"""Built-in planners, and loading the user's."""
