import torch


def reference(x, k, largest):
    values, indices = torch.sort(x, dim=-1, descending=largest, stable=True)
    return values.narrow(-1, 0, k).contiguous(), indices.narrow(-1, 0, k).contiguous()


def samples():
    return [(torch.randn(3, 20), 5, True), (torch.randn(2, 4, 9), 3, False)]
