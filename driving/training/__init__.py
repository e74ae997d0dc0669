"""Imitation, GRPO and PPO: one readable loop each."""
