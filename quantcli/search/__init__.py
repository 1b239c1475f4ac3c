"""Improve a recipe by what the model's outputs show on the user's data."""
