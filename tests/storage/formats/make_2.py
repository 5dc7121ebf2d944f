"""Made `2.ldb`, a fit of a little music shop. Once format 2 is released, keep that file.

python tests/storage/formats/make_2.py
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import latentdb as ldb

GENRES = ["jazz", "rock", "folk"]


def shop() -> dict[str, pd.DataFrame]:
    """An album decides its tracks' genre, which decides their length and their playlists."""
    rng, albums, tracks = np.random.default_rng(0), np.arange(12), np.arange(120)
    genres = tracks // 10 % 3
    track = pd.DataFrame(
        {
            "track_id": tracks,
            "name": [f"Song {n}" for n in tracks],
            "album_id": tracks // 10,
            "genre": np.take(GENRES, genres),
            "seconds": (120 + 100 * genres + rng.normal(0, 5, len(tracks))).round(1),
        }
    )
    track.loc[[3, 14], "genre"], track.loc[25, "seconds"] = None, np.nan
    album = {
        "album_id": albums,
        "title": [f"Album {n}" for n in albums],
        "released": pd.date_range("2001-01-01", periods=len(albums), freq="400D"),
        "live": albums % 2 == 0,
    }
    playlist = {"playlist_id": range(9), "name": [f"Mix {n}" for n in range(9)]}
    entries = [(p, t) for p in range(9) for t in tracks[genres == p % 3] if rng.random() < 0.9]
    return {
        "album": pd.DataFrame(album),
        "track": track,
        "playlist": pd.DataFrame(playlist),
        "entry": pd.DataFrame(entries, columns=["playlist_id", "track_id"]),
    }


if __name__ == "__main__":
    model = ldb.fit(shop(), target=["track.genre", "track.seconds", "entry"], threads=1)
    for name, predictor in model.predictors.items():  # one fold of each keeps the file small
        experts = tuple(replace(one, models=one.models[:1]) for one in predictor.experts)
        model.predictors[name] = replace(predictor, experts=experts)
    model.save(Path(__file__).with_name("2.ldb"))
