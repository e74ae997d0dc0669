"""`driving view`: a run in the browser."""
