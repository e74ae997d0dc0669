"""What is trained on: scenes, datasets, demonstrations and teachers' labels."""
