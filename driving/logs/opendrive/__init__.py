"""OpenDRIVE maps, read the way CARLA reads them. `reader.read_opendrive` is the front door."""
