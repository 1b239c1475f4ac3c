"""Run the steps in order. The public functions live here."""
