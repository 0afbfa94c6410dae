"""Scoring fields against labels and landmarks, and synthetic images against real ones."""
