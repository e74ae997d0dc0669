"""The parts of learned traffic that `algorithms.traffic` trains with. docs/traffic.md explains the method."""
