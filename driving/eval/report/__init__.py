"""What shows a run: the report, replays, pictures and the viewer."""
