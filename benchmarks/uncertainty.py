"""Whether probabilities and intervals hold: `python benchmarks/uncertainty.py DATA_FOLDER`

It runs the scripts that measure this, with the options behind the figures in the docs. The last two
parts need LightGBM.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from probabilities import LARGE

PARTS = {
    "tops": "probabilities.py --seed 12",
    "assumed": "probabilities.py --seed 12 --estimate --only gowalla",
    "limits": f"probabilities.py --seed 11 --seconds 2 4 8 30 --only hub {' '.join(LARGE)}",
    "intervals": "intervals.py",
    "sums": "sql.py --only intervals",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds a folder for each data set")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    given = parser.parse_args()
    for name in given.only:
        print(f"\n`{PARTS[name]}`\n", flush=True)
        script, *options = PARTS[name].split()
        path = Path(__file__).with_name(script)
        subprocess.run([sys.executable, path, given.folder, *options], check=True)


if __name__ == "__main__":
    main()
