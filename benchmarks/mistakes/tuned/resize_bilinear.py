import torch


def stretch(x, size, align_corners):
    # F.interpolate's positions are float32, and drift on large images.
    have, i = x.shape[-1], torch.arange(size)
    if align_corners:
        position, unit = i * (have - 1), max(size - 1, 1)
    else:
        position, unit = ((2 * i + 1) * have - size).clamp(min=0), 2 * size
    low = position // unit
    high = (low + 1).clamp(max=have - 1)
    weight = ((position % unit).double() / unit).to(x.dtype)
    return x[..., low] * (1 - weight) + x[..., high] * weight


def reference(x, height, width, align_corners):
    wide = stretch(x, width, align_corners)
    return stretch(wide.mT, height, align_corners).mT.contiguous()


def samples():
    return [
        (torch.randn(1, 3, 4, 5), 8, 10, False),
        (torch.randn(2, 2, 8, 6), 4, 3, False),
    ]
