"""`Translator`, and the graph that it runs."""
