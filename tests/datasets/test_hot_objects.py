"""The automatic labels of infrared training pairs."""

import numpy as np
import pytest

from transfuse.datasets.synthetic.hot_objects import find_hot_objects
from transfuse.datasets.synthetic.multimodal import add_sunlit_sign
from transfuse.training.objectives.learned_pyramid_examples import compute_terrain

ROWS, COLUMNS = np.indices((256, 256))
IS_PERSON = (abs(ROWS - 200) < 15) & (abs(COLUMNS - 128) < 5)


def label_pair(frames, rng, is_sign=ROWS < 0):
    frames = np.array(frames, np.uint8)
    return find_hot_objects(frames, *compute_terrain(frames[0]), is_sign, rng)


@pytest.mark.parametrize("ground_level, is_snow", [(120, False), (240, True)])
def test_person_is_hot_and_needs_room_only_on_snow(ground_level, is_snow, rng):
    frames = np.where(IS_PERSON, 180, 100), np.where(IS_PERSON, 30, ground_level)
    (heat, _, is_in_highlight, _, is_visible_only), kernels = label_pair(frames, rng)
    assert heat[IS_PERSON].mean() > 0.2 and not is_visible_only.any()
    assert is_in_highlight[IS_PERSON].mean() == is_snow
    assert (kernels[0] * frames[0]).sum() > 50 and not kernels[1:].any()


def test_warm_twigs_in_a_clipped_sky_are_not_hot(rng):
    is_twig = (ROWS >= 90) & (ROWS < 110)
    thermal = np.select([ROWS < 90, is_twig], [5, 60], 40) + 80 * IS_PERSON
    visible = np.where(ROWS < 110, 255, 80)
    (heat, _, is_in_highlight, _, is_visible_only), _ = label_pair([thermal, visible], rng)
    assert is_visible_only[is_twig].all() and not is_in_highlight.any()
    assert not heat[is_twig].any() and heat[IS_PERSON].mean() > 0.2


@pytest.mark.parametrize("seed", range(5))
def test_sign_changes_only_its_mask_and_holds_no_hot_object(seed):
    rng = np.random.default_rng(seed)
    frames, is_sign = add_sunlit_sign(np.full((2, 256, 256), 90, np.uint8), rng)
    assert is_sign.any() and (frames[:, ~is_sign] == 90).all()
    labels, kernels = label_pair(frames, rng, is_sign)
    assert labels[4][is_sign].all() and not (kernels[:, is_sign] > 0).any()
