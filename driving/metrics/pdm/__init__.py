"""NAVSIM's PDMS and EPDMS, and the PDM-Closed reference that they need."""
