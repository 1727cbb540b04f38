"""Reads the points that scripts/make_data.py has written."""

import csv

import torch


def load(path: str) -> tuple[torch.Tensor, torch.Tensor]:
    with open(path, newline="") as file:
        rows = torch.tensor([[float(cell) for cell in row] for row in csv.reader(file)])
    return rows[:, :2], rows[:, 2].long()
