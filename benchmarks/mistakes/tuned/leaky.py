import torch

SHAPES = (4, 3), (2, 3, 5, 7)


def reference(x, y, slope):
    return torch.nn.functional.leaky_relu(x + y, slope)


def samples():
    return [(torch.randn(shape), torch.randn(shape), 0.1) for shape in SHAPES]
