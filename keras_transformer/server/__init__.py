"""`keras-transformer serve`: TensorFlow Serving's REST interface, LibreTranslate's, and a page. Start at `app.py`."""
