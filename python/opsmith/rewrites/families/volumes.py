"""Convolution and pooling in three dimensions, from those in two, which XNNPACK takes."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..registry import register
from ..tensors import is_fixed, is_same, most

aten = torch.ops.aten

# With fewer channels in the result, gathering takes longer than multiplying.
_FEW_OUTPUTS = 16
# Elements at a time, and how many times.
_MOST_GATHERED, _MOST_PARTS = 1 << 23, 8


def _triple(values: Sequence[Any]) -> list[Any]:
    return list(values) * (3 // len(values))


def _as_product(
    video: Tensor, weight: Tensor, bias: Any, stride: Any, padding: Any, dilation: Any
) -> Any:
    """Gather each window into a row, a few frames at a time, if they fit in the budget.

    On x86-64, XNNPACK's linear layer is several times faster than its convolution.
    """
    taps, (batch, _, *sizes) = weight.shape[2:], video.shape
    if not is_fixed(*sizes) or weight.shape[0] < _FEW_OUTPUTS:
        return NotImplemented
    padded = [size + 2 * pad for size, pad in zip(sizes, padding, strict=True)]
    along = list(zip(padded, taps, stride, dilation, strict=True))
    counts = [(size - gap * (k - 1) - 1) // step + 1 for size, k, step, gap in along]
    per_frame = most(batch) * counts[1] * counts[2] * weight[0].numel()
    frames = int(min(_MOST_GATHERED // per_frame, counts[0]))
    if frames * _MOST_PARTS < counts[0]:
        return NotImplemented
    rows = aten.constant_pad_nd(video, [pad for pad in padding[::-1] for _ in (0, 1)])
    rows = rows.flatten(2).transpose(1, 2)
    windows, offsets = (
        torch.zeros(1, dtype=torch.int64),
        torch.zeros(1, dtype=torch.int64),
    )
    for (size, k, step, gap), count in zip(along, (frames, *counts[1:]), strict=True):
        windows = (windows[:, None] * size + torch.arange(count) * step).flatten()
        offsets = (offsets[:, None] * size + torch.arange(k) * gap).flatten()
    read, results = windows[:, None] + offsets, []
    matrix = weight.flatten(2).transpose(1, 2).flatten(1)
    for first in range(0, counts[0], frames):
        own = read[: (counts[0] - first) * counts[1] * counts[2]].flatten()
        gathered = rows.index_select(1, own + first * stride[0] * padded[1] * padded[2])
        results.append(
            aten.linear(gathered.view(batch, -1, matrix.shape[1]), matrix, bias)
        )
    return torch.cat(results, 1).transpose(1, 2).unflatten(2, counts)


def _of_patches(video: Tensor, weight: Tensor, bias: Any) -> Any:
    """Windows that tile the video only have to be rearranged into rows."""
    (batch, channels, *sizes), (t, h, w) = video.shape, weight.shape[2:]
    depth, height, width = (size // k for size, k in zip(sizes, (t, h, w), strict=True))
    frames = video.reshape(batch, channels, depth, -1).transpose(1, 2)
    patches = frames.reshape(batch * depth, channels * t, height, h, width, w)
    rows = patches.permute(0, 2, 4, 1, 3, 5).reshape(batch, depth * height * width, -1)
    result = aten.linear(rows, weight.flatten(1), bias).transpose(1, 2)
    return result.unflatten(2, (depth, height, width))


@register(aten.convolution.default)
def as_linear_layer(
    video: Tensor,
    weight: Tensor,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    _: Any,
    groups: int,
) -> Any:
    if weight.dim() != 5 or transposed or groups > 1:
        return NotImplemented
    stride, padding, dilation = map(_triple, (stride, padding, dilation))
    tiles = all(
        is_same(size % k, 0) for size, k in zip(video.shape[2:], stride, strict=True)
    )
    if tiles and (stride, padding, dilation) == (
        list(weight.shape[2:]),
        [0] * 3,
        [1] * 3,
    ):
        return _of_patches(video, weight, bias)
    return _as_product(video, weight, bias, stride, padding, dilation)


@register(aten.convolution.default)
def frame_by_frame(
    video: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: int,
) -> Any:
    """The frames that one frame of the result reads become its input's channels."""
    if weight.dim() != 5:
        return NotImplemented
    options = map(_triple, (stride, padding, dilation, output_padding))
    (step, *stride), (pad, *padding), (gap, *dilation), (extra, *output_padding) = (
        options
    )
    (batch, channels, depth, *image), taps = video.shape, weight.shape[2]
    span, offsets = gap * (taps - 1) + 1, torch.arange(taps) * gap
    if transposed:
        count = (depth - 1) * step - 2 * pad + span + extra
        reach = torch.arange(count)[:, None] + pad - offsets
        read = torch.where(
            reach % step == 0, reach.div(step, rounding_mode="floor"), -1
        )
    else:
        count = (depth + 2 * pad - span) // step + 1
        read = torch.arange(count)[:, None] * step - pad + offsets
    if transposed or pad:  # Whatever lies outside reads a last frame, of zeros.
        video = aten.constant_pad_nd(video.flatten(3), [0, 0, 0, 1])
        read = torch.where((read < 0) | (read >= depth), depth, read)
    planes = read[:, None] + torch.arange(channels)[:, None] * video.shape[2]
    video = video.reshape(batch, channels * video.shape[2], image[0] * image[1])

    def convolved(chosen: slice, bias: Tensor | None) -> Any:
        own = weight[:, :, chosen]
        frames = video.index_select(1, planes[:, :, chosen].flatten())
        frames = frames.view(batch * count, channels * own.shape[2], *image)
        own = own.transpose(1, 2).flatten(0, 1) if transposed else own.flatten(1, 2)
        return aten.convolution(
            frames,
            own,
            bias,
            stride,
            padding,
            dilation,
            transposed,
            output_padding,
            groups,
        )

    if groups == channels > 1:  # One tap at a time keeps it depthwise, which is faster.
        later = (convolved(slice(tap, tap + 1), None) for tap in range(1, taps))
        frames = sum(later, convolved(slice(1), bias))
    else:
        frames = convolved(slice(taps), bias)
    result = frames.flatten(2).unflatten(0, (batch, count)).transpose(1, 2)
    return result.unflatten(3, frames.shape[2:])


def _in_two_steps(video: Tensor, pool: Callable[[Tensor, bool], Tensor]) -> Tensor:
    """Pool each frame, and then over time, as an image with a row for each frame."""
    *leading, depth, height, width = video.shape
    frames = pool(video.reshape(1, -1, height, width), False)
    rows = frames.reshape(1, -1, depth, frames.shape[2] * frames.shape[3])
    pooled = pool(rows, True)
    return pooled.reshape(*leading, pooled.shape[2], *frames.shape[2:])


def _window(values: Sequence[Any], over_time: bool, neutral: int = 1) -> list[Any]:
    depth, *image = _triple(values)
    return [depth, neutral] if over_time else image


@register(aten.max_pool3d_with_indices.default)
def max_pool(
    video: Tensor,
    size: Any,
    stride: Any = (),
    padding: Any = (0,),
    dilation: Any = (1,),
    ceil_mode: bool = False,
) -> tuple[Tensor, Tensor]:
    indices = []

    def pool(images: Tensor, over_time: bool) -> Any:
        own = [_window(each, over_time) for each in (size, stride or size, dilation)]
        call = images, *own[:2], _window(padding, over_time, 0), own[2], ceil_mode
        indices.append(aten.max_pool2d_with_indices(*call)[1])
        return images if own[0] == own[1] == [1, 1] else aten.max_pool2d(*call)

    result = _in_two_steps(video, pool)
    (in_frame, in_rows), (depth, height, width) = indices, video.shape[-3:]
    area = in_rows.shape[-1]
    chosen = in_frame.view(1, -1, depth * area).gather(2, in_rows.flatten(2))
    frame = in_rows.flatten(2).div(area, rounding_mode="floor")
    return result, (frame * (height * width) + chosen).view(result.shape)


@register(aten.avg_pool3d.default)
def average_pool(
    video: Tensor,
    size: Any,
    stride: Any = (),
    padding: Any = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> Any:
    if not video.is_floating_point():  # Two steps would round twice.
        return NotImplemented

    def pool(images: Tensor, over_time: bool) -> Any:
        own = [_window(each, over_time) for each in (size, stride or size)]
        pads = _window(padding, over_time, 0)
        by = divisor and (divisor if over_time else 1)
        # XNNPACK takes only a pooling that leaves the padding out.
        counts_pads = count_include_pad and any(pads)
        return aten.avg_pool2d(images, *own, pads, ceil_mode, counts_pads, by)

    return _in_two_steps(video, pool)


@register(aten._adaptive_avg_pool3d.default)
def adaptive_average_pool(video: Tensor, size: Any) -> Tensor:
    def pool(images: Tensor, over_time: bool) -> Any:
        wanted = _window(size, over_time, images.shape[-1])
        return aten._adaptive_avg_pool2d(images, wanted)

    return _in_two_steps(video, pool)
