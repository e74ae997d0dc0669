"""Where a benchmark's scenes run: dispatch, worker processes and Ray."""
