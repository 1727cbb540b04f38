"""Trains the network, saves it in outputs/model.pt, and reports its accuracy on points that it has not seen."""

import argparse
import json
import os
from pathlib import Path

import torch
from spiral.data import load
from spiral.model import network

parser = argparse.ArgumentParser()
parser.add_argument("--data", default="/data/points.csv")
parser.add_argument("--lr", type=float, default=0.01)
parser.add_argument("--steps", type=int, default=300)
options = parser.parse_args()

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
points, labels = (each.to(device) for each in load(options.data))
model = network(width=32).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=options.lr)
for step in range(1, options.steps + 1):
    optimizer.zero_grad()
    loss = torch.nn.functional.cross_entropy(model(points[400:]), labels[400:])
    loss.backward()
    optimizer.step()
    if step % 100 == 0:
        print(f"step {step}: loss {loss:.3f}")

Path("outputs").mkdir(exist_ok=True)
torch.save(model.state_dict(), "outputs/model.pt")
accuracy = (model(points[:400]).argmax(1) == labels[:400]).float().mean().item()
Path(os.environ.get("SUBLET_RESULT_FILE", "outputs/result.json")).write_text(
    json.dumps({"accuracy": round(accuracy, 3)})
)
