import torch

SHAPES = (4, 3), (2, 3, 5, 7)


def reference(a, b, t, dim, take_log):
    return (torch.log_softmax if take_log else torch.softmax)(a + t * b, dim)


def samples():
    return [(torch.randn(s), torch.randn(s), 0.5, len(s) - 1, False) for s in SHAPES]
