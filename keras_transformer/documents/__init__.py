"""`translate-file`: one file for each format. `translate_file.py` lists them."""
