"""Datasets: uploaded tables and registered sources, which requests reference by id."""
