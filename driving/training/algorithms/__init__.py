"""One file for each method: its settings, its losses and its loop."""
