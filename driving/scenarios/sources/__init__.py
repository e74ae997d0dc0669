"""Sources of scenes. Each kind is one class that lists its scenes and loads one."""
