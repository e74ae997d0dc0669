"""The batched, compiled simulator."""
