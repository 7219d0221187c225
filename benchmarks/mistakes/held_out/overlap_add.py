import torch


def reference(frames, window, hop, normalize):
    *batch, count, size = frames.shape
    length = (count - 1) * hop + size
    starts = torch.arange(count, device=frames.device) * hop
    places = (starts[:, None] + torch.arange(size, device=frames.device)).flatten()
    out = frames.new_zeros(*batch, length)
    out = out.index_add(-1, places, (frames * window).flatten(-2))
    if normalize:
        squares = window.square().repeat(count)
        envelope = window.new_zeros(length).index_add(0, places, squares)
        out = out / envelope.clamp_min(1e-8)
    return out


def samples():
    return [
        (torch.randn(2, 6, 16), torch.rand(16) + 0.5, 4, True),
        (torch.randn(5, 8), torch.rand(8) + 0.5, 4, False),
    ]
