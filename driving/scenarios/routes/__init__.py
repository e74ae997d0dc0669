"""Scenes from CARLA's route files and towns."""
