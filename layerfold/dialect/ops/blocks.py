"""Layers that move blocks of pixels between an image's axes."""

from layerfold.dialect.encoding import OpenPairs, Pairs
from layerfold.dialect.layout import Layout, Spatial
from layerfold.dialect.op import Verbatim
from layerfold.dialect.requirements import require_at_least, unified, unified_shapes
from layerfold.dialect.types import TensorType, require
from layerfold.support.signature import Shape


class SpaceToDepth(Spatial, Verbatim, name="space_to_depth"):
    """Pixel `(y, x)` of each square block goes to the channels from `(y * block + x) * C` on."""

    block: int
    layout: Layout = Layout.NHWC

    def infer(self) -> TensorType:
        (n, h, w, c), b = _image(self, (self.block,) * 2), self.block
        unified_shapes((h % b, w % b), (0, 0), f"blocks of {b} do not tile {h}x{w} pixels")
        return self.input.type.moved(self.laid_out((n, h // b, w // b, c * b * b)))


class DepthToSpace(Spatial, Verbatim, name="depth_to_space"):
    """The inverse of `space_to_depth`."""

    block: int
    layout: Layout = Layout.NHWC

    def infer(self) -> TensorType:
        (n, h, w, c), b = _image(self, (self.block,) * 2), self.block
        unified(c % (b * b), 0, f"{c} channels do not make blocks of {b}x{b}")
        return self.input.type.moved(self.laid_out((n, h * b, w * b, c // (b * b))))


class SpaceToBatchNd(Spatial, Verbatim, name="space_to_batch_nd"):
    """Pads with 0. Pixel `(y, x)` of each block goes to image `(y * block[1] + x) * N + n`."""

    block: tuple[int, ...]
    padding: OpenPairs = ((0, 0), (0, 0))
    layout: Layout = Layout.NHWC

    def infer(self) -> TensorType:
        (n, h, w, c), (down, across) = _image(self, self.block), _totals(self.padding)
        (bh, bw), h, w = self.block, h + down, w + across
        unified_shapes((h % bh, w % bw), (0, 0), f"blocks of {bh}x{bw} do not tile {h}x{w} pixels")
        return self.input.type.moved(self.laid_out((n * bh * bw, h // bh, w // bw, c)))


class BatchToSpaceNd(Spatial, Verbatim, name="batch_to_space_nd"):
    """The inverse of `space_to_batch_nd`, which ends by cutting off `crops`."""

    block: tuple[int, ...]
    crops: OpenPairs = ((0, 0), (0, 0))
    layout: Layout = Layout.NHWC

    def infer(self) -> TensorType:
        (n, h, w, c), (down, across) = _image(self, self.block), _totals(self.crops)
        bh, bw = self.block
        unified(n % (bh * bw), 0, f"{n} images do not make blocks of {bh}x{bw}")
        return self.input.type.moved(
            self.laid_out((n // (bh * bw), h * bh - down, w * bw - across, c))
        )


def _image(op: Spatial, block: tuple[int, ...]) -> Shape:
    require(len(block) == 2 and min(block) > 0, "a block needs a positive height and width")
    return op.image


def _totals(margins: Pairs) -> list[int]:
    message = "give (before, after) for the height and the width, none of them negative"
    require(len(margins) == 2, message)
    for margin in (each for pair in margins for each in pair):
        require_at_least(margin, 0, message)
    return [before + after for before, after in margins]
