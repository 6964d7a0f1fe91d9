"""`DenseAutoencoder.encode_layers` for an image whose 64 feature maps do not fit in memory.

A layer's attention pools that layer over the whole image, so no tile can be finished alone. Each
pass over the tiles therefore advances one layer, and pools it for the next pass.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from transfuse.core.models.attention import Attention, PooledFeatures, flatten_pixels
from transfuse.core.models.dense import DenseAutoencoder
from transfuse.image.tiles import Box

MAX_CACHED_PIXELS = 1_200_000  # 256 bytes each; further tiles are recomputed in every pass


def encode_tiles(
    network: DenseAutoencoder, tiles: Sequence[Tensor], cores: Sequence[Box]
) -> Iterator[list[Tensor]]:
    """Yield the four (1, 16, h, w) layers of each (1, 1, h, w) tile.

    Tiles overlap. `cores`, in each tile's own coordinates, cover the image exactly once.
    """
    pooled: list[PooledFeatures] = []
    cache: dict[int, list[Tensor]] = {}

    def advance_tile(index: int) -> list[Tensor]:
        """Return a tile's finished layers, followed by the next one before its attention."""
        *layers, x = cache.pop(index, None) or [network.convolve_next_layer(tiles[index], [])]
        for depth in range(len(layers), len(pooled)):
            layers.append(network.attentions[depth](x, pooled[depth]))
            if len(layers) == len(network.attentions):
                return layers
            x = network.convolve_next_layer(tiles[index], layers)
        if index < MAX_CACHED_PIXELS // tiles[0].numel():
            cache[index] = [*layers, x]
        return [*layers, x]

    for attention in network.attentions:
        crops = (advance_tile(index)[-1][..., *core] for index, core in enumerate(cores))
        pooled.append(pool_tiles(attention, crops))
    return map(advance_tile, range(len(tiles)))


def pool_tiles(attention: Attention, crops: Iterator[Tensor]) -> PooledFeatures:
    """Return `attention.pool` of a whole layer, from disjoint (1, C, h, w) crops that cover it."""
    statistics = []
    for crop in crops:
        crop = crop.contiguous(memory_format=torch.channels_last)
        pixels = flatten_pixels(crop)
        scores = attention.query(pixels) if attention.query else torch.zeros_like(pixels[..., :1])
        pixel_count = pixels.new_full((1, 1), pixels.shape[1])
        statistics.append((*attention.pool(crop), pixel_count, scores.logsumexp(dim=1)))
    mean, maximum, attended, pixel_count, log_sum = map(torch.stack, zip(*statistics, strict=True))
    return PooledFeatures(
        (mean * pixel_count / pixel_count.sum()).sum(dim=0),
        maximum.amax(dim=0),
        (attended * log_sum.softmax(dim=0)).sum(dim=0),
    )
