"""`Translator`: its graph, its storage and its evaluation."""
