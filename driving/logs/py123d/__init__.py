"""Logs that py123d has converted, read through that library, which is imported on first use."""
