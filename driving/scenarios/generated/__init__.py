"""Generated scenes: roads, the built-in suites, and users' scenario files."""
