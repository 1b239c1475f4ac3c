"""The commands for a folder from Hugging Face's exporter. Each hands a single file on."""
