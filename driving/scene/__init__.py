"""The core types, their validation, the scene file and the store."""
