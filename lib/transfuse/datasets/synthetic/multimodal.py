"""Random infrared and medical training pairs.

`images` are three grey training images, (S, S) float32 on 0..1. A `simulate_*` function returns a
pair on that scale, and an `augment_*` function turns such a pair, or a real one, into uint8 frames.
"""

import cv2
import numpy as np
import torch
from numpy import ndarray as Array
from numpy.random import Generator

from transfuse.core.transforms import apply_bezier
from transfuse.datasets.synthetic.primitives import (
    apply_random_jpeg,
    blur_image,
    generate_blob_mask,
    generate_figure_mask,
    generate_glow,
    generate_random_field,
    generate_sky_mask,
    generate_text_mask,
    simulate_sensor,
    transform_image,
)


def remap_intensities(image: Array, rng: Generator) -> Array:
    """Apply TransFuse's Bézier destruction to a whole image, as another modality might show it."""
    points, flip = torch.tensor(rng.random((1, 2, 2), np.float32)), rng.random(1) < 0.5
    curve = apply_bezier(torch.linspace(0, 1, 256)[None], points, torch.tensor(flip))
    return cv2.LUT(cv2.convertScaleAbs(image, alpha=255), curve.numpy())


def simulate_infrared_pair(images: list[Array], rng: Generator) -> list[Array]:
    """Return a thermal and a visible image that have part of their content in common."""
    overlap, shape, pair = rng.uniform(0.2, 0.9), images[0].shape, []
    thermal = remap_intensities(images[0], rng) * overlap + images[1] * (1 - overlap)
    for image in (blur_image(thermal, rng.uniform(0, 1.3)), images[0] ** rng.uniform(0.6, 1.8)):
        haze = 1 + np.exp(generate_random_field(shape, 4, rng) * rng.uniform(0, 2) - 1.5)
        image = (image - image.mean()) * rng.uniform(0.4, 1.2) / haze
        pair.append(image + rng.uniform(0.2, 0.65) + generate_random_field(shape, 3, rng) * 0.06)
    return pair


def augment_infrared_pair(pair: list[Array], rng: Generator) -> list[Array]:
    """Change a (thermal, visible) pair's contrast, and add a sky, glare, warm figures and noise."""
    shape = pair[0].shape
    thermal, visible = (
        (x - x.mean()) * np.exp(rng.uniform(-0.9, 0.4)) + x.mean() * rng.uniform(0.6, 1.2)
        for x in pair
    )
    thermal = thermal + rng.choice([0, rng.uniform(0, 0.3), -0.7 * np.quantile(thermal, 0.1)])
    if rng.random() < 0.3:  # few pairs are registered to the pixel
        thermal = transform_image(thermal, rng.normal(0, 2.5, 2).tolist())
    if is_snowy := rng.random() < 0.18:  # or hazy; the thermal camera then shows mid-grey
        visible = 1 - (1 - visible) * rng.uniform(0.05, 0.5)
        thermal = thermal + max(0, rng.uniform(0.3, 0.7) - thermal.mean())
    if rng.random() < 0.4:  # a cold sky, by day or by night, above more or less even buildings
        sky = blur_image(generate_sky_mask(shape, rng), 0.8)
        shading = generate_random_field(shape, 2, rng) * 0.03
        thermal = thermal + (thermal.mean() - thermal) * rng.choice([0, rng.random() ** 0.3])
        thermal = thermal + sky * (thermal.mean() * rng.uniform(0, 0.9) + shading - thermal)
        parallax = rng.normal(0, rng.choice([0, 2]), 2).tolist()
        sky = transform_image(sky, parallax).clip(0, 1)
        visible = visible + sky * (1.05 - rng.random() ** 1.3 - shading - visible)
    glare = generate_glow(shape, rng) * rng.choice([1, 4]) * (rng.random() < 0.2)
    zoom = rng.uniform(2, 5) if rng.random() < 0.3 else 1  # a camera of more pixels
    for _ in range(rng.integers(0, 6) if zoom == 1 else 1):
        body = generate_figure_mask(shape, rng, rng.choice([27, 27, 80]), zoom)
        warmth = np.exp(rng.uniform(-3, -0.8) + 0.4 * generate_random_field(shape, 30, rng))
        thermal = thermal + blur_image(body, zoom * rng.uniform(0.5, 1.5)) * warmth
        if rng.random() < 0.2:  # a headlamp hides them
            distance = cv2.distanceTransform((body == 0).astype(np.uint8), cv2.DIST_L2, 3)
            glare = glare + 1.5 / (1 + (distance / np.exp(rng.uniform(2.5, 5))) ** 4)
        elif is_snowy or rng.random() < 0.5:  # the visible image shows them too, and mostly dark
            clothes = rng.random() ** 2 * visible.mean() * 1.3
            body = np.roll(blur_image(body, 0.6), rng.integers(-2, 3, 2), (0, 1))
            texture = 0.03 * generate_random_field(shape, 50, rng)
            visible = visible + (clothes + texture - visible) * body
    if rng.random() < 0.1:  # the black border that another program's registration left
        is_inside = np.indices(shape)[0] > rng.integers(2, 30)
        thermal = thermal * np.rot90(is_inside, int(rng.integers(4)))
    pair = [thermal, blur_image(visible + glare, rng.uniform(0, 0.8))]
    return apply_random_jpeg(
        [simulate_sensor(x, rng.uniform(0, 0.14) ** 2, rng) for x in pair], rng
    )


def add_sunlit_sign(frames: Array, rng: Generator) -> tuple[Array, Array]:
    """Return a uint8 (thermal, visible) pair, (2, S, S), with a sign in it, and the sign's mask.

    Dark paint absorbs sunlight, so the thermal image shows a blurred negative of the text.
    """
    shape = frames.shape[1:]
    text, is_sign = generate_text_mask(shape, rng), np.zeros(shape, bool)
    with_margin = cv2.dilate((text > 0).view(np.uint8), np.ones((17, 17)))
    left, top, width, height = cv2.boundingRect(with_margin)
    is_sign[top : top + height, left : left + width] = True
    paint = blur_image(text if rng.random() < 0.75 else 1 - text, rng.uniform(0.4, 1))
    visible = rng.uniform(0.45, 0.95) * (1 - rng.uniform(0.35, 0.85) * paint)
    warmth = blur_image(transform_image(paint, rng.normal(0, 2, 2).tolist()), rng.uniform(1, 3))
    warmth += generate_random_field(shape, 30, rng) * rng.uniform(0, 0.15)
    thermal = frames[0].mean() / 255 + rng.uniform(-0.05, 0.2) + rng.uniform(0.05, 0.35) * warmth
    sign = [simulate_sensor(x, 0.005, rng) for x in (thermal, visible)]
    return np.where(is_sign, sign, frames), is_sign


def simulate_medical_pair(images: list[Array], rng: Generator) -> list[Array]:
    """Return two scans of a textured body on black: MR and MR, MR and CT, or either with PET."""
    shape = images[0].shape
    y, x = np.meshgrid(*(np.linspace(-1, 1, n, dtype=np.float32) for n in shape), indexing="ij")
    radius = np.hypot(x * rng.uniform(0.7, 1.2), y * rng.uniform(0.7, 1.1))
    radius += generate_random_field(shape, 5, rng) * 0.03
    body, skin = radius < rng.uniform(0.75, 0.86), (radius >= 0.92) & (radius < 1)
    skull, scans = (radius < 0.92) & ~body, []
    modalities = rng.choice([("mr", "mr"), ("mr", "ct"), ("mr", "pet"), *[("ct", "pet")] * 2])
    for modality, image in zip(modalities, images[1:], strict=True):
        tissue = cv2.addWeighted(remap_intensities(images[0], rng), 0.7, image, 0.3, 0)
        tissue = (tissue - tissue.mean()) / (tissue.std() + 0.02)
        if modality == "mr":
            scan = (tissue * rng.uniform(0.05, 0.25) + rng.uniform(0.25, 0.6)).clip(0.02, 1)
            scan = scan * (body + skull * rng.uniform(0.05, 0.4) + skin * rng.uniform(0.5, 2))
        elif modality == "ct":
            scan = (tissue * rng.uniform(0, 0.28) ** 2 + rng.uniform(0.2, 0.6)) * (radius < 1)
            bone = body & (generate_random_field(shape, 9, rng) > rng.uniform(1, 3))
            scan = scan + (bone | (skull & (rng.random() < 0.5))) * rng.uniform(0.3, 1)
        else:
            uptake = (tissue * 0.3 + 0.8).clip(0) * rng.uniform(0.15, 0.8) ** 2
            for _ in range(rng.integers(4)):
                lesion = generate_blob_mask(shape, rng.uniform(0.04, 0.35) ** 2, rng)
                cold_areas = generate_random_field(shape, int(rng.integers(10, 30)), rng) > 0.5
                lesion *= 1 - cold_areas * rng.random()
                uptake = np.maximum(uptake, lesion * (rng.uniform(0.4, 1.2) + 0.12 * tissue))
            scan = blur_image((uptake * body).astype(np.float32), rng.uniform(1.2, 5))
        scans.append(blur_image(scan.astype(np.float32), rng.uniform(0.4, 1)))
    return scans


def augment_medical_pair(pair: list[Array], rng: Generator) -> list[Array]:
    """Show each scan through a new intensity window, with noise. The background stays black."""
    scans = [x.clip(0, 1) ** np.exp(rng.normal(0, 0.2)) * rng.uniform(0.7, 1.2) for x in pair]
    if rng.random() < 0.15:  # see fusion.raise_false_colour
        scans[1] = np.maximum(*scans)
    return [simulate_sensor(x, rng.uniform(0, 0.1) ** 2, rng) * (x > 0.01) for x in scans]
