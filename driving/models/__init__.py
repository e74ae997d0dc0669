"""Networks, the action distributions over their outputs, and their checkpoints."""
