"""What the algorithms share: the budget, logging, checkpoints, the optimiser, buffers and losses."""
