import torch


def reference(x, bins, low, high, normalize):
    if bins < 1 or not low < high:
        raise ValueError("bins must be positive, and low below high")
    values = x.flatten().double()
    inside = (values >= low) & (values <= high)
    position = torch.where(inside, (values - low) * (bins / (high - low)), 0.0)
    index = position.long().clamp(max=bins - 1)
    counts = torch.zeros(bins, dtype=torch.int64).index_add(0, index, inside.long())
    if normalize:
        return counts.float() / counts.sum().clamp(min=1)
    return counts.float()


def samples():
    return [
        (torch.randn(6, 10), 8, -2.0, 2.0, False),
        (torch.rand(40), 5, 0.0, 1.0, True),
    ]
