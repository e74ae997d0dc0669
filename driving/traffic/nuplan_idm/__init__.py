"""nuplan-devkit's `IDMAgents`, which NAVSIM's reactive traffic also is: vehicles snap to lanes and follow them."""
