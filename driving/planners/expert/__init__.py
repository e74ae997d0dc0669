"""`expert`: a privileged rule-based planner that overtakes, merges, gives way and stops."""
