"""A bag and two tiny models, made from synthetic slides. They must give what they gave then."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from wsi_core import read_bag

STORED = Path(__file__).parent / "stored"
SLIDE, BAG = STORED / "synthetic-slide.tif", STORED / "synthetic-slide.h5"


def test_the_bag_and_its_slide_get_the_same_risk(cli, tmp_path):
    for source in (BAG, SLIDE):
        out, model = tmp_path / source.suffix[1:], STORED / "survival-model"
        (row,) = cli("predict-survival", source, "--model", model, "-o", out)["predictions"]
        found = row["risk"], row["risk_z"], row["feature_shift"]
        assert found == pytest.approx((-0.91536, -0.89119, 0.88290), abs=1e-3)
    old, new = read_bag(BAG), read_bag(tmp_path / "tif/features" / BAG.name)
    assert (old.encoder, old.grid.coords.tolist()) == (new.encoder, new.grid.coords.tolist())
    np.testing.assert_allclose(old.features, new.features, atol=1e-3)


def test_the_tls_model_and_its_gate_give_the_same_outlines(cli, tmp_path):
    cli("segment-tls", SLIDE, "--model", STORED / "tls-model", "-o", tmp_path)
    objects, slides = (pd.read_csv(tmp_path / name) for name in ("objects.csv", "slides.csv"))
    assert objects["class"].tolist() == ["PET-TLS"] * 2
    assert objects["area_mm2"].tolist() == pytest.approx([0.070176, 0.125184], rel=0.01)
    assert objects["confidence"].tolist() == pytest.approx([0.4394, 0.4304], abs=0.002)
    assert slides.loc[0, ["kept_tiles", "tiles"]].tolist() == pytest.approx([26, 44], abs=1)
