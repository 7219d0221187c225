import torch


def reference(x, ids, num_segments):
    sums = x.new_zeros(num_segments, x.shape[1]).index_add(0, ids, x)
    counts = ids.new_zeros(num_segments).index_add(0, ids, torch.ones_like(ids))
    return sums / counts.clamp(min=1)[:, None]


def samples():
    return [
        (torch.randn(6, 4), torch.tensor([0, 0, 1, 1, 1, 2]), 3),
        (torch.randn(9, 8), torch.tensor([0, 1, 1, 2, 2, 2, 2, 3, 3]), 4),
    ]
