"""Networks that generate a plan in several steps: by diffusion, or as tokens."""
