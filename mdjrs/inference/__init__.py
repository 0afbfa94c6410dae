"""Scans in, transform out."""
