"""Generated cities: streets, junctions and roundabouts, with parked cars, pedestrians, traffic and hazards."""
