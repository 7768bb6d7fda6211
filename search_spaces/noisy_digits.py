"""Classify scikit-learn's 8 x 8 digits, when some training labels are wrong. The other labels are all right."""

import torch
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from torch import Tensor, nn
from torch.utils.data import TensorDataset


class NoisyDigits:
    def __init__(self, noise: float) -> None:
        pixels, labels = (torch.tensor(array) for array in load_digits(return_X_y=True))
        pixels = pixels.float() / 16
        train, validation, test = torch.randperm(len(labels)).split([997, 400, 400])
        noisy = torch.where(torch.rand(len(train)) < noise, torch.randint(10, (len(train),)), labels[train])
        self.train = TensorDataset(pixels[train], noisy)
        self.validation = TensorDataset(pixels[validation], labels[validation])
        self.test = TensorDataset(pixels[test], labels[test])
        # An example is hard if a linear model, fitted on the other noisy examples, finds its label unlikely.
        odds = cross_val_predict(LogisticRegression(max_iter=500), pixels[train], noisy, method="predict_proba")
        self.difficulty = 1 - odds[range(len(train)), noisy.numpy()]

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        return nn.functional.cross_entropy(logits, labels)

    def metrics(self, logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
        return {"accuracy": logits.argmax(1) == labels}


def network(width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(64, width), nn.ReLU(), nn.Linear(width, 10))
