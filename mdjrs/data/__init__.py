"""Data sets: manifests, checks, generated data, preparation and sampling."""
