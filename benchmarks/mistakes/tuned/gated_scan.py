import torch


def reference(x, gate, state, reverse):
    keep = torch.sigmoid(-gate.float())
    update = torch.sigmoid(gate.float()) * x.float()
    h = 0.0 if state is None else state.float()
    out = torch.empty_like(update)
    steps = range(x.shape[-2])
    for t in reversed(steps) if reverse else steps:
        h = keep[..., t, :] * h + update[..., t, :]
        out[..., t, :] = h
    return out.to(x.dtype)


def samples():
    return [
        (torch.randn(2, 5, 4), torch.randn(2, 5, 4), torch.randn(2, 4), False),
        (torch.randn(1, 7, 8), torch.randn(1, 7, 8), None, True),
    ]
