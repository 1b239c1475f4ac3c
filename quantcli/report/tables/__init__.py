"""The report's small tables, as text cells that any view can lay out."""
