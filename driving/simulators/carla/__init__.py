"""The CARLA back end. Importing it does not import the `carla` package."""
