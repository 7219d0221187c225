import torch


def reference(logits, history, repetition, frequency, last_n):
    batch, vocabulary = logits.shape
    recent = history[:, max(history.shape[1] - last_n, 0) :]
    # Column 0 collects the padding.
    counts = logits.new_zeros(batch, vocabulary + 1)
    counts = counts.scatter_add(1, recent + 1, logits.new_ones(recent.shape))[:, 1:]
    damped = torch.where(logits > 0, logits / repetition, logits * repetition)
    return torch.where(counts > 0, damped - frequency * counts, logits)


def samples():
    return [
        (torch.randn(1, 32), torch.randint(32, (1, 10)), 1.3, 0.2, 8),
        (torch.randn(3, 20), torch.randint(20, (3, 6)), 1.1, 0.5, 6),
    ]
