"""The formula of each head, computed for one row with a loop for every sum, from the head's own parameters.

A `FieldHead` formula takes the row's `fields`, a list of `FIELD_COUNT` vectors. The other formulas take the row's
`vectors` and `numbers`, as `Head.forward` does.
"""

from itertools import combinations

import torch
from torch import nn

from hopline.train.heads import FieldHead
from hopline.train.layers.mlp import BatchNorm

DIM, VECTOR_COUNT = 4, 3
NUMBER_GROUPS = [0, 1, 0, 1, 1]  # The numbers of one group form one field.
FIELD_COUNT = VECTOR_COUNT + len(set(NUMBER_GROUPS))
FIELD_PAIRS = list(combinations(range(FIELD_COUNT), 2))
FIELD_INDICES = {"candidate": 0, "town": 2}
ACTIVATIONS = {
    nn.ReLU: lambda x, _: x * (x > 0),
    nn.PReLU: lambda x, layer: torch.where(x > 0, x, layer.weight * x),
    nn.Tanh: lambda x, _: 1 - 2 / (1 + (2 * x).exp()),
    nn.Sigmoid: lambda x, _: 1 / (1 + (-x).exp()),
    nn.GELU: lambda x, _: x * (1 + (x / 2**0.5).erf()) / 2,
}


def compute_logit(head, settings, vectors, numbers):
    """Return the logit of one row under the formula for `settings.head`."""
    formula = FORMULAS[settings.head]
    if not isinstance(head, FieldHead):
        return formula(head, vectors, numbers)
    number_fields = dict.fromkeys(sorted(NUMBER_GROUPS), 0)
    for group, number, vector in zip(NUMBER_GROUPS, numbers, head.number_vectors, strict=True):
        number_fields[group] += number * vector[0]
    logit = formula(head, [*vectors, *number_fields.values()])
    return logit if settings.wide == "none" else logit + apply_linear_terms(head.number_terms, numbers)


def sum_with_softmax(scores, vectors):
    denominator = sum(score.exp() for score in scores)
    return sum(score.exp() / denominator * vector for score, vector in zip(scores, vectors, strict=True))


def scale_fields(weights, fields):
    return [weight * field for weight, field in zip(weights, fields, strict=True)]


def apply_leaky_relu(x):
    return x if x > 0 else 0.01 * x


def apply_batch_norm(norm, x):
    return (x - norm.running_mean) / (norm.running_var + norm.eps).sqrt() * norm.weight + norm.bias


def apply_layers(layers, x):
    for layer in layers if isinstance(layers, nn.Sequential) else [layers]:
        if isinstance(layer, nn.Linear):
            x = torch.stack([row @ x for row in layer.weight]) + (0 if layer.bias is None else layer.bias)
        elif isinstance(layer, BatchNorm):
            x = apply_batch_norm(layer, x)
        elif not isinstance(layer, nn.Dropout | nn.Flatten | nn.Identity):
            x = ACTIVATIONS[type(layer)](x, layer)
    return x


def apply_linear_terms(terms, numbers):
    products = [
        weight * (number - mean) for weight, number, mean in zip(terms.weights, numbers, terms.centre, strict=True)
    ]
    return 10 * (sum(products) + terms.bias)


def compute_senet_weights(senet, fields):
    means = torch.stack([field.mean() for field in fields])
    return 2 * apply_layers(senet.wide, apply_layers(senet.narrow, means).relu()).sigmoid()


def apply_logarithmic_layer(layer, fields):
    outputs = []
    for dimension in range(DIM):
        logs = torch.stack([field[dimension].abs().clamp(min=1e-5).log() for field in fields])
        bases = apply_batch_norm(layer.after_log, logs).exp()
        products = [
            torch.stack([base**exponent for base, exponent in zip(bases, exponents, strict=True)]).prod()
            for exponents in layer.powers.weight
        ]
        outputs.append(apply_batch_norm(layer.after_exp, torch.stack(products)))
    return torch.cat(outputs)


def apply_attention_pooling(pooling, vectors):
    scores = [apply_layers(pooling.score, apply_layers(pooling.hidden, vector).relu()) for vector in vectors]
    return sum_with_softmax(scores, vectors)


def apply_gru_cell(cell, message, state):
    input_reset, input_update, input_new = (cell.weight_ih @ message + cell.bias_ih).chunk(3)
    state_reset, state_update, state_new = (cell.weight_hh @ state + cell.bias_hh).chunk(3)
    reset = (input_reset + state_reset).sigmoid()
    update = (input_update + state_update).sigmoid()
    return (1 - update) * (input_new + reset * state_new).tanh() + update * state


def propagate_field_graph(graph, initial_states, attention_inputs, step_count):
    """Run `step_count` message-passing steps on the complete graph of fields, weighted by `attention_inputs`."""
    attention_weight, states = graph.attention.weight.flatten(), initial_states
    for _ in range(step_count):
        next_states = []
        for i in range(FIELD_COUNT):
            neighbors = [j for j in range(FIELD_COUNT) if j != i]
            edge_inputs = [torch.cat([attention_inputs[j], attention_inputs[i]]) for j in neighbors]
            scores = [apply_leaky_relu(attention_weight @ edge_input) for edge_input in edge_inputs]
            message = graph.inward[i].T @ sum_with_softmax(scores, [graph.outward[j].T @ states[j] for j in neighbors])
            next_states.append(apply_gru_cell(graph.update, message, states[i]) + initial_states[i])
        states = next_states
    return states


def compute_lr(head, vectors, numbers):
    return apply_linear_terms(head.linear, numbers)


def compute_fm(head, vectors, numbers):
    fields = [*vectors, *scale_fields(numbers, head.factors)]
    return compute_lr(head, vectors, numbers) + sum(left @ right for left, right in combinations(fields, 2))


def compute_mlp(head, vectors, numbers):
    candidate_products = [vectors[0] * vector for vector in vectors[1:]]
    return apply_layers(head.layers, torch.cat([*vectors, *candidate_products, numbers]))


def compute_ffm(head, fields):
    factors = [field.view(FIELD_COUNT, DIM) for field in fields]
    return sum(factors[i][j] @ factors[j][i] for i, j in FIELD_PAIRS)


def compute_fnn(head, fields):
    return apply_layers(head.deep, torch.cat(fields))


def compute_deepfm(head, fields):
    return sum(fields[i] @ fields[j] for i, j in FIELD_PAIRS) + compute_fnn(head, fields)


def compute_nfm(head, fields):
    return apply_layers(head.deep, apply_layers(head.norm, sum(fields[i] * fields[j] for i, j in FIELD_PAIRS)))


def compute_pnn(head, fields):
    inner_products = torch.stack([fields[i] @ fields[j] for i, j in FIELD_PAIRS])
    return apply_layers(head.deep, torch.cat([*fields, inner_products]))


def compute_afm(head, fields):
    products = [fields[i] * fields[j] for i, j in FIELD_PAIRS]
    return apply_layers(head.output, len(products) * apply_attention_pooling(head.pooling, products))


def compute_dcn(head, fields):
    inputs = x = torch.cat(fields)
    for layer in range(head.options.layers):
        x = torch.outer(inputs, x) @ head.weights[layer].weight[0] + head.biases[layer] + x
    return apply_layers(head.output, x) + compute_fnn(head, fields)


def compute_dcnv2(head, fields):
    inputs = x = torch.cat(fields)
    for layer in range(head.options.layers):
        x = inputs * apply_layers(head.weights[layer], x) + x
    if head.options.stacked:
        return apply_layers(head.deep, x)
    return apply_layers(head.output, x) + compute_fnn(head, fields)


def compute_xdeepfm(head, fields):
    feature_maps, map_sums = fields, []
    for layer in head.filters:
        feature_maps = [
            sum(kernel[i, j] * feature_maps[i] * fields[j] for i in range(len(kernel)) for j in range(FIELD_COUNT))
            for kernel in layer.weight.view(-1, len(feature_maps), FIELD_COUNT)
        ]
        map_sums += [feature_map.sum() for feature_map in feature_maps]
    assert len(map_sums) == sum(head.options.maps)
    return apply_layers(head.output, torch.stack(map_sums)) + compute_fnn(head, fields)


def compute_fibinet(head, fields):
    reweighted_fields = scale_fields(compute_senet_weights(head.squeeze, fields), fields)
    has_matrix_per_field = head.options.bilinear == "each"
    products = [
        vectors[i] @ matrices[i if has_matrix_per_field else 0] * vectors[j]
        for vectors, matrices in zip((fields, reweighted_fields), head.matrices, strict=True)
        for i, j in FIELD_PAIRS
    ]
    return apply_layers(head.deep, torch.cat(products))


def compute_afn(head, fields):
    return apply_layers(head.deep, apply_logarithmic_layer(head.neurons, fields))


def compute_lcffm(head, fields):
    embeddings, factors = [field[:DIM] for field in fields], [field[DIM:] for field in fields]
    weights = compute_senet_weights(head.squeeze, embeddings)
    low_order = compute_ffm(head, scale_fields(weights, factors))
    high_order = compute_afn(head, scale_fields(weights, embeddings))
    return head.low * low_order + head.high * high_order


def compute_autoint(head, fields):
    def attend_to_fields(field, fields, matrices):
        query, key, value, residual = matrices
        scores = [(query @ field) @ (key @ context) for context in fields]
        return sum_with_softmax(scores, [value @ context for context in fields]) + residual @ field

    options = head.options
    fields = apply_layers(head.norm, torch.cat(fields)).chunk(FIELD_COUNT)
    for layer in range(options.layers):
        attention_heads = head.projections[layer].weight.view(4, options.heads, options.head_size, -1).unbind(1)
        fields = [
            torch.cat([attend_to_fields(field, fields, matrices) for matrices in attention_heads]).relu()
            for field in fields
        ]
    return apply_layers(head.output, torch.cat(fields))


def compute_deep_crossing(head, fields):
    x = torch.cat(fields)
    for unit in head.units:
        x = (x + apply_layers(unit, x)).relu()
    return apply_layers(head.output, x)


def compute_fi_gnn(head, fields):
    states = propagate_field_graph(head.graph, fields, fields, head.options.steps)
    weights = apply_layers(head.weigh, torch.cat(states)).sigmoid()
    return sum(apply_layers(head.score, state) * weight for state, weight in zip(states, weights, strict=True))


def compute_ff_gnn(head, fields):
    field_vectors, disabled = list(head.field_vectors[:, 0]), head.options.without
    branches = {"features": fields, "fields": field_vectors}
    # With crossing, each graph takes its edge weights from the inputs of the other graph.
    graph_inputs = {"feature_graph": (fields, field_vectors), "field_graph": (field_vectors, fields)}
    for name, (states, crossed_states) in graph_inputs.items():
        if name not in disabled:
            attention_inputs = states if "crossing" in disabled else crossed_states
            branches[name] = propagate_field_graph(head.graphs[name], states, attention_inputs, head.options.steps)
    outputs = [
        apply_attention_pooling(head.poolings[name], branches[name]) for name in branches if name not in disabled
    ]
    return sum(apply_layers(head.score, output) * apply_layers(head.weigh, output) for output in outputs)


def compute_final_mlp(head, fields):
    options, outputs = head.options, []
    for (gate, layers), names in zip(head.streams, (options.first_gate, options.second_gate), strict=True):
        context = torch.cat([fields[FIELD_INDICES[name]] for name in names]) if names else gate.constant[0]
        outputs.append(apply_layers(layers, 2 * apply_layers(gate.layers, context).sigmoid() * torch.cat(fields)))
    left_chunks, right_chunks = (output.chunk(options.heads) for output in outputs)
    bilinear_terms = [
        left @ matrix @ right for left, matrix, right in zip(left_chunks, head.forms, right_chunks, strict=True)
    ]
    return apply_layers(head.linear, torch.cat(outputs)) + sum(bilinear_terms)


FORMULAS = {
    "lr": compute_lr,
    "fm": compute_fm,
    "mlp": compute_mlp,
    "wide_deep": compute_mlp,  # Its wide terms are an encoder's, not the head's.
    "ffm": compute_ffm,
    "fnn": compute_fnn,
    "deepfm": compute_deepfm,
    "nfm": compute_nfm,
    "pnn": compute_pnn,
    "afm": compute_afm,
    "dcn": compute_dcn,
    "dcnv2": compute_dcnv2,
    "xdeepfm": compute_xdeepfm,
    "fibinet": compute_fibinet,
    "afn": compute_afn,
    "lcffm": compute_lcffm,
    "autoint": compute_autoint,
    "deep_crossing": compute_deep_crossing,
    "fi_gnn": compute_fi_gnn,
    "ff_gnn": compute_ff_gnn,
    "final_mlp": compute_final_mlp,
}
