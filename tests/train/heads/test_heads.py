"""Each head is compared with its formula in tests/reference/heads.py, and checked for stability and bad options."""

import pytest
import torch
from torch.nn import functional as F

from hopline.config.model import HEADS, ModelSettings
from hopline.config.settings import TrainSettings
from hopline.errors import InputError
from hopline.train.heads import Shape
from hopline.train.heads.lr import Lr
from hopline.train.heads.registry import get_head_class, resolve_head_options
from tests.reference.heads import DIM, FIELD_INDICES, NUMBER_GROUPS, VECTOR_COUNT, compute_logit

SHAPE = Shape(VECTOR_COUNT, NUMBER_GROUPS, FIELD_INDICES)
DIFFERENTIABLE_HEADS = sorted(HEADS.keys() - {"gbdt_lr", "lightgbm"})
FORMULA_CASES = [
    *((name, {}) for name in ("lr", "fm", "mlp", "wide_deep", "ffm", "fnn", "deepfm", "nfm", "pnn", "afm")),
    *((name, {}) for name in ("dcn", "dcnv2", "xdeepfm", "fibinet")),
    *((name, {"batch_norm": True}) for name in ("nfm", "deepfm", "deep_crossing", "final_mlp")),
    *(("mlp", {"activation": name, "dropout": 0.5}) for name in ("prelu", "gelu", "tanh", "sigmoid")),
    ("dcn", {"options": {"layers": 1}}),
    ("dcnv2", {"options": {"layers": 2, "rank": 3, "stacked": True}}),
    ("xdeepfm", {"options": {"maps": [3]}}),
    ("xdeepfm", {"options": {"maps": [3, 4, 2]}}),
    ("fibinet", {"options": {"bilinear": "each", "reduction": 1}}),
    ("afn", {"options": {"neurons": 7}}),
    ("lcffm", {"options": {"neurons": 7, "reduction": 2}}),
    ("autoint", {"options": {"layers": 2, "heads": 2, "head_size": 3}}),
    ("autoint", {"batch_norm": True, "options": {"layers": 1}}),
    ("fi_gnn", {"options": {"steps": 2}}),
    ("final_mlp", {"options": {"second_hidden": [6], "heads": 2, "first_gate": ["town", "candidate"]}}),
    *(
        ("ff_gnn", {"options": {"without": disabled}})
        for disabled in ([], ["features"], ["feature_graph"], ["field_graph"], ["fields"], ["crossing"])
    ),
]


def make_head(name, shape=SHAPE, **model):
    """Return a float64 head in evaluation mode, with random parameters and buffers, and its resolved settings."""
    settings = resolve_head_options(ModelSettings(**{"name": name, "dim": DIM, "hidden": [6, 4]} | model))
    torch.manual_seed(0)
    head = get_head_class(settings)(settings, shape).double().eval()
    for key, tensor in head.state_dict().items():
        if key.endswith("running_var"):
            tensor.uniform_(0.5, 2)
        elif tensor.is_floating_point():
            tensor.normal_(std=0.4)
    return head, settings


@torch.no_grad()
@pytest.mark.parametrize(("name", "model"), FORMULA_CASES, ids=str)
def test_head_matches_formula(name, model):
    head, settings = make_head(name, **model)
    vectors = torch.randn(5, VECTOR_COUNT, head.vector_size(settings, SHAPE)).double()
    numbers = torch.randn(5, len(NUMBER_GROUPS)).double()
    vectors[0, 1] = 0  # A missing category has a zero vector.
    logits = head(vectors, numbers)
    assert logits.std() > 1e-4
    expected = [compute_logit(head, settings, *row).item() for row in zip(vectors, numbers, strict=True)]
    assert logits.tolist() == pytest.approx(expected, rel=1e-8)


def test_every_head_has_formula_case():
    assert {name for name, _ in FORMULA_CASES} == set(DIFFERENTIABLE_HEADS)


def test_gbdt_lr_sums_weights_of_reached_leaves():
    head, _ = make_head("gbdt_lr", Shape(0, [0, 1], codes=1), options={"trees": 4, "leaves": 5})
    codes = torch.tensor([7.0, 900_000, 12, 55, 31, 2])
    numbers = torch.stack([torch.randn(2000), codes[torch.randint(6, (2000,))]], 1)
    labels = (numbers[:, 0] > 0.5) | torch.isin(numbers[:, 1], codes[:2])
    head.float().prepare([(numbers, labels)], seed=1)
    known_codes = sorted(codes.tolist())

    def find_leaf(node, number, code):
        if "leaf_index" in node:
            return node["leaf_index"]
        if node["decision_type"] == "==":
            is_left = code in known_codes and str(known_codes.index(code)) in str(node["threshold"]).split("||")
        else:
            is_left = number <= node["threshold"]
        return find_leaf(node["left_child" if is_left else "right_child"], number, code)

    rows = torch.cat([numbers[:30], torch.tensor([[0.0, 8]])])  # The last row has an unknown code.
    trees = [tree["tree_structure"] for tree in head.trees.dump_model()["tree_info"]]
    leaf_weights = head.weights.view(4, 5)
    expected = [
        (sum(leaf_weights[index, find_leaf(tree, *row)] for index, tree in enumerate(trees)) + head.bias).item()
        for row in rows.tolist()
    ]
    assert head(None, rows).tolist() == pytest.approx(expected, abs=1e-6)
    assert len(trees) == 4
    assert "==" in str(trees)


def test_lr_converges_quickly_on_uncentered_feature():
    torch.manual_seed(0)
    head = Lr(ModelSettings(), Shape(0, [0]))
    optimizer = torch.optim.Adam(head.parameters(), TrainSettings().learning_rate)
    for numbers in 4 + 0.2 * torch.randn(300, 1024, 1):
        labels = torch.bernoulli(torch.sigmoid(2 * (numbers[:, 0] - 4) - 2.5))
        optimizer.zero_grad()
        F.binary_cross_entropy_with_logits(head(None, numbers), labels).backward()
        optimizer.step()
    assert head.eval()(None, torch.tensor([[3.5], [4.5]])).tolist() == pytest.approx([-3.5, -1.5], abs=0.25)


@pytest.mark.parametrize("name", DIFFERENTIABLE_HEADS)
def test_head_stays_finite_in_bfloat16_and_on_zeros(name):
    head, settings = make_head(name, batch_norm=True, dropout=0.1)
    head.float().train()
    vectors_shape = (9, VECTOR_COUNT, head.vector_size(settings, SHAPE))
    for vectors in (torch.randn(vectors_shape), torch.zeros(vectors_shape)):
        with torch.autocast("cpu", torch.bfloat16):
            logits = head(vectors.requires_grad_(), torch.zeros(9, len(NUMBER_GROUPS)))
        logits.float().sum().backward()
        assert all(tensor.grad.isfinite().all() for tensor in (vectors, *head.parameters()) if tensor.grad is not None)
        assert logits.isfinite().all()


@pytest.mark.parametrize(
    ("name", "model", "message"),
    [
        ("dcn", {"options": {"layer": 2}}, "head dcn: unknown key 'layer'; did you mean 'layers'"),
        ("dcn", {"options": {"layers": 0}}, "layers: Input should be greater than 0"),
        ("ff_gnn", {"options": {"without": ["features", "feature_graph", "crossing"]}}, "no part that reads the row"),
        ("final_mlp", {"options": {"heads": 3}}, "must divide both last layers, which have 4 and 128"),
        ("final_mlp", {"options": {"first_gate": ["twn"]}}, "did you mean 'town'"),
        ("deepfm", {"shape": Shape(1, [])}, "there is only one"),
        ("base", {"head": "no_such.package:Head"}, "cannot be imported .No module named 'no_such'"),
        ("base", {"head": "json:loads"}, "must be a subclass"),
    ],
)
def test_invalid_head_option_raises_input_error(name, model, message):
    with pytest.raises(InputError, match=message):
        make_head(name, **model)
