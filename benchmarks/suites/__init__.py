"""One file a suite. Each has `tables(bench)`, which yields Markdown."""
