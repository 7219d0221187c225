import torch


def reference(x, ids, segments, mean):
    # Slot 0 takes the padding, and is dropped.
    slots = ids + 1
    sums = torch.zeros(segments + 1, *x.shape[1:]).index_add(0, slots, x.float())
    if mean:
        counts = torch.zeros(segments + 1).index_add(0, slots, torch.ones(ids.shape))
        sums = sums / counts.clamp(min=1).reshape(-1, *[1] * (x.dim() - 1))
    return sums[1:].to(x.dtype)


def samples():
    return [
        (torch.randn(6, 4), torch.tensor([0, 2, 1, 0, 2, 2]), 3, False),
        (torch.randn(5, 8), torch.tensor([1, 0, 0, 1, 1]), 2, True),
    ]
