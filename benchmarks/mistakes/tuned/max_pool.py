import torch


def reference(x, kernel_size, stride, padding):
    return torch.nn.functional.max_pool2d(
        x, kernel_size, stride, padding, return_indices=True
    )


def samples():
    return [(torch.randn(2, 3, 8, 8), 2, 2, 0), (torch.randn(1, 2, 7, 7), 3, 2, 1)]
