"""Translate through TensorFlow Serving's REST API, with the standard library only."""

import argparse
import json
import urllib.request

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("texts", nargs="+")
parser.add_argument("--server", default="localhost:8501")
arguments = parser.parse_args()

request = urllib.request.Request(
    f"http://{arguments.server}/v1/models/translator:predict",
    data=json.dumps({"instances": arguments.texts}).encode(),
    headers={"Content-Type": "application/json"},
)
with urllib.request.urlopen(request, timeout=600) as response:
    for row in json.load(response)["predictions"]:
        print(row["translation"] if row["status"] in ("ok", "truncated") else f"[{row['status']}]")
