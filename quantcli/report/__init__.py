"""One record of a run, and its JSON, HTML, Markdown and terminal views."""
