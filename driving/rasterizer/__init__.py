"""Pictures of a scene, from cameras on the ego and from above."""
