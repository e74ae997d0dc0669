"""What `train language` needs beside TRL: its rows, and its evaluation."""
