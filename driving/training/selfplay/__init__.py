"""What self-play needs beside its loop: the network, and rollouts of many agents."""
