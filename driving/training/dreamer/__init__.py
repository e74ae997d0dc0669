"""What `train dreamer` needs beside its loop: drives, their replay, and the check of its predictions."""
