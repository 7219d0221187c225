import torch


def reference(a, b, transpose_b, alpha):
    return alpha * torch.mm(a, b.t() if transpose_b else b)


def samples():
    return [
        (torch.randn(5, 8), torch.randn(8, 12), False, 1.0),
        (torch.randn(6, 10), torch.randn(7, 10), True, 0.5),
    ]
