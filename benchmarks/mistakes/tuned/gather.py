import torch


def reference(table, rows, scale):
    return table.index_select(0, rows).float() * scale


def samples():
    tables = [
        torch.randint(-99, 99, shape).to(torch.int8) for shape in ((7, 3), (9, 8))
    ]
    return [(table, torch.tensor([2, 0, 0, 6, 3]), 0.5) for table in tables]
