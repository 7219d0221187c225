import torch


def reference(x, weight, dim, eps):
    wide = x.float()
    out = wide * torch.rsqrt(wide.square().mean(dim, keepdim=True) + eps)
    if weight is not None:
        shape = [1] * x.dim()
        shape[dim] = x.shape[dim]
        out = out * weight.float().reshape(shape)
    return out.to(x.dtype)


def samples():
    return [
        (torch.randn(2, 5, 32), torch.randn(32), 2, 1e-6),
        (torch.randn(2, 16, 3), None, 1, 1e-6),
    ]
