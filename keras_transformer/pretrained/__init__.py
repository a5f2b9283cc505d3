"""Other people's models in: one file for each family. `importing.py` lists them."""
