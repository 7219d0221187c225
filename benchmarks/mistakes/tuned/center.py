import torch

SHAPES = (4, 3), (2, 3, 5, 7)


def reference(x):
    rows = x[None].flatten(0, -2)
    return (rows - rows.mean(0)).reshape(x.shape)


def samples():
    return [(torch.randn(shape),) for shape in SHAPES]
