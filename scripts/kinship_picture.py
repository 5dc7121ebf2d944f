"""Draw docs/images/kinship-components.png, the picture in the README.

    python3 scripts/run.py python scripts/kinship_picture.py FOLDER

FOLDER holds triples.tsv.gz (subject, relation, object) and persons.tsv.gz (person, section, ...):
the Alyawarra kinship terms that Woodrow Denham collected, as used by Kemp, Tenenbaum, Griffiths,
Yamada and Ueda, "Learning systems of concepts with an infinite relational model", AAAI 2006.
"""

import io
import sys
from pathlib import Path

from PIL import Image

import latentdb as ldb

PICTURE = Path(__file__).resolve().parent.parent / "docs" / "images" / "kinship-components.png"


def main(folder: Path) -> None:
    recipe = {"model": "cp", "rank": 7, "likelihood": "bernoulli-odds", "penalty": 0}
    model = ldb.fit(folder / "triples.tsv.gz", starts=5, calibrate=False, threads=1, **recipe)
    figure = ldb.plot_components(model, metadata=folder / "persons.tsv.gz", color="section")
    figure.savefig(drawing := io.BytesIO(), dpi=120)
    Image.open(drawing).convert("RGB").quantize(128).save(PICTURE, optimize=True)


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
