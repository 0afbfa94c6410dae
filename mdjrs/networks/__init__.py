"""Generators, discriminators and the registrar."""
