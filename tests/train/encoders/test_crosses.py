"""Co-action, the Cartesian product and the wide crosses over attributes."""

from itertools import product

import pytest
import torch

from hopline.schema.keys import KEY_MULTIPLIER, hash_id
from hopline.train.training.run import TrainingRun
from tests.support import signals
from tests.support.attributes import (
    SLOT_COUNTS,
    add_attribute_table,
    list_attribute_values,
    list_signal_ids,
    make_attribute_ranker,
    plant_attribute_signal,
)
from tests.support.rankers import EMBEDDING_DIM, generate_rows, get_table_row, list_candidates, run_encoder
from tests.support.variants import LOW_CAPACITY
from tests.train.encoders.test_co_action import LAYER_SIZES, apply_micro_mlp

ITEM_ATTRIBUTES = ["items.tags", "items.brand"]
CROSS_ATTRIBUTES = [*ITEM_ATTRIBUTES, "users.interests"]


def list_table_rows(ranker, name, keys):
    return [get_table_row(value) for key in keys for value in list_attribute_values(ranker, name, key)]


@torch.no_grad()
def test_cartesian_attribute_crosses_match_formula():
    ranker = make_attribute_ranker(SLOT_COUNTS, {}, name="cartesian", cross_attributes=CROSS_ATTRIBUTES)
    rows, table = generate_rows(0), ranker.network.encoders["cartesian"].pairs.weight

    def sum_pairs(request_values, candidate_values):
        total = torch.zeros(EMBEDDING_DIM)
        for first, second in product(request_values, candidate_values):
            signed_hash = ((first * KEY_MULTIPLIER + second) * KEY_MULTIPLIER + 2**63) % 2**64 - 2**63
            total += table[(signed_hash >> 32) % len(table)]
        return total

    actual = torch.cat(run_encoder(ranker, rows, "cartesian").embeddings[2:], 1)
    assert actual.any(2).any(0).all()
    for index, row, candidate in list_candidates(rows):
        values = {name: list_table_rows(ranker, name, [candidate]) for name in ITEM_ATTRIBUTES}
        expected = [sum_pairs(list_table_rows(ranker, name, rows["item_seq"][row]), values[name]) for name in values]
        interests = list_table_rows(ranker, "users.interests", [rows["user_key"][row]])
        expected.append(sum_pairs(interests, [int(candidate), *values["items.tags"], *values["items.brand"]]))
        torch.testing.assert_close(actual[index], torch.stack(expected))


@torch.no_grad()
def test_co_action_attribute_crosses_match_formula():
    ranker = make_attribute_ranker(
        SLOT_COUNTS, {}, name="can", cross_attributes=CROSS_ATTRIBUTES, co_action_sizes=LAYER_SIZES, co_action_orders=1
    )
    rows, encoder = generate_rows(0), ranker.network.encoders["co_action"]
    _, history_unit, _, _, interests_unit = encoder.units
    crosses = [(history_unit, "item_seq", name, name) for name in ITEM_ATTRIBUTES]
    crosses += [(interests_unit, "user_key", "users.interests", name) for name in ITEM_ATTRIBUTES]
    outputs = run_encoder(ranker, rows, "co_action").dense_features[len(encoder.units) :]
    for actual, (unit, column, request_name, candidate_name) in zip(outputs, crosses, strict=True):
        assert actual.any()
        for index, row, candidate in list_candidates(rows):
            expected = torch.zeros(LAYER_SIZES[-1])
            if candidate_rows := list_table_rows(ranker, candidate_name, [candidate]):
                parameters = unit.networks.weight[candidate_rows].mean(0)
                for input_row in list_table_rows(ranker, request_name, rows[column][row].ravel()):
                    expected += apply_micro_mlp(parameters, unit.inputs.weight[input_row], torch.selu)
            torch.testing.assert_close(actual[index], expected * encoder.scale)


@pytest.mark.parametrize(
    ("model", "sources"),
    [({"name": "can"}, ["items"]), ({"name": "cartesian"}, ["items"]), ({"name": "wide_deep"}, ["items", "users"])],
    ids=str,
)
def test_only_attribute_crosses_rank_unseen_ids(tmp_path, model, sources):
    def train_model(**options):
        # If the users have attributes, the items in the histories get none, so only the user reveals the group.
        spec = signals.make_training_spec(
            tmp_path, plant_attribute_signal, model=model | LOW_CAPACITY | options, train={"epochs": 2}
        )
        for source in sources:
            ids = list_signal_ids(plant_attribute_signal, source)
            ids = [node_id for node_id in ids if not ("users" in sources and node_id.endswith("past"))]
            groups = [[hash_id(f"{source}.group", node_id.partition("-")[0])] for node_id in ids]
            spec = add_attribute_table(spec, tmp_path, source, {"group": "category"}, ids, categories=groups)
        run = TrainingRun(spec)
        return run.run().history.best_epoch.valid.metrics["auc"], run.ranker.model_spec.model.cross_attributes

    auc, saved_attributes = train_model()
    assert auc > 0.93
    assert sorted(saved_attributes) == [f"{source}.group" for source in sources]
    assert train_model(cross_attributes=[])[0] < 0.8
