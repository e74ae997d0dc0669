"""How other road users move: IDM, giving way, and the cues that hazards are played from."""
