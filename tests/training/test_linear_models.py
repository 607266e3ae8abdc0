"""The logistic solver reaches the optimum that a general optimiser does."""

import pytest
import torch

from hf_bert_blend.training.linear_models import logistic
from hf_bert_blend.training.objectives import MultiLabel, SingleLabel
from hf_bert_blend.training.targets import Targets


@pytest.mark.parametrize("objective", [SingleLabel(), MultiLabel()], ids=["single", "multi"])
@pytest.mark.parametrize("labels", [2, 12, 150])
@pytest.mark.parametrize("seed", range(4))
def test_no_gradient_is_left(objective, labels, seed):
    torch.manual_seed(seed)
    values = torch.eye(labels)[torch.randint(labels, (400,))]
    features = (values @ torch.randn(labels, 200) + (1 + seed / 2) * torch.randn(400, 200)) / 20
    features -= features.mean(0)
    features, targets = features @ torch.linalg.svd(features, full_matrices=False).Vh.T, Targets.of(values)
    weight, bias = (part.clone().requires_grad_() for part in logistic(features, targets, 0.01, objective))
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=30, line_search_fn="strong_wolfe")

    def loss():
        optimizer.zero_grad()
        logits = features @ weight + bias + objective.prior_logits(targets)
        total = objective.loss(logits, targets) + 0.005 * weight.square().sum()
        total.backward()
        return total.detach()

    assert float(optimizer.step(loss)) == pytest.approx(float(loss()), rel=0.02)
