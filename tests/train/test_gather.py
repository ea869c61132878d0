import torch

from hopline.train.gather import gather_rows, gather_sum


def make_table_and_indices():
    torch.manual_seed(0)
    return torch.randn(9, 3, requires_grad=True), torch.randint(0, 7, (4, 5, 2))


def assert_same_values_and_gradients(actual, expected, table):
    output_gradient = torch.randn_like(expected)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        torch.autograd.grad(actual, table, output_gradient), torch.autograd.grad(expected, table, output_gradient)
    )


def test_gather_rows_matches_indexing():
    table, indices = make_table_and_indices()
    assert_same_values_and_gradients(gather_rows(table, indices), table[indices], table)


def test_gather_sum_matches_summed_indexing():
    table, indices = make_table_and_indices()
    assert_same_values_and_gradients(gather_sum(table, indices), table[indices].sum(-2), table)
