"""Networks and their checkpoints. Only `encoding` works without torch."""
