"""Many controlled agents in one world, and the self-play policy that drives them."""
