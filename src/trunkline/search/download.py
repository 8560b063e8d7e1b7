"""`python -m trunkline.search.download FOLDER` fetches the embedding model ahead of need."""

import argparse
from pathlib import Path
from urllib.request import getproxies

from trunkline.egress import Network
from trunkline.search.semantic import MODEL, download

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=f"Download {MODEL} for tool search.")
    parser.add_argument("folder", type=Path, help="for TRUNKLINE_EMBEDDING_MODEL to name")
    folder = parser.parse_args().folder
    # No database is open here, so the environment stands in for the `proxy` setting.
    download(folder, Network(proxy=getproxies().get("https")))
    print(f"{MODEL} is in {folder}")
