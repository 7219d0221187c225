import torch


def reference(x, weight, bias, groups, eps, silu):
    grouped = x.double().unflatten(1, (groups, -1)).flatten(2)
    centered = grouped - grouped.mean(-1, keepdim=True)
    variance = centered.square().mean(-1, keepdim=True)
    y = (centered / torch.sqrt(variance + eps)).reshape(x.shape)
    per_channel = (x.shape[1],) + (1,) * (x.dim() - 2)
    y = y * weight.double().reshape(per_channel) + bias.double().reshape(per_channel)
    return (torch.nn.functional.silu(y) if silu else y).to(x.dtype)


def samples():
    return [
        (torch.randn(2, 8, 6, 6), torch.randn(8), torch.randn(8), 4, 1e-6, True),
        (torch.randn(1, 6, 20), torch.randn(6), torch.randn(6), 2, 1e-6, False),
    ]
