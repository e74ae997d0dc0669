"""Running a CARLA leaderboard agent as a planner."""
