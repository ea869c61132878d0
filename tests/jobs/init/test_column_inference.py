import pandas as pd
import pytest

from hopline.jobs.init.column_inference import infer_feature_kind, infer_title_column, is_quantity, is_vector

INTEGERS = [str(value) for value in range(90)]


@pytest.mark.parametrize(
    ("column", "cells", "expected_kind"),
    [
        ("age", INTEGERS, "number"),
        ("size", ["1,5", "NA", None], "number"),
        ("rank", ["1", "2.0"], "category"),
        ("storeId", INTEGERS, "category"),
        ("paid", INTEGERS, "number"),
        ("post", [text.zfill(3) for text in INTEGERS], "category"),
    ],
)
def test_feature_kind_follows_name_and_values(column, cells, expected_kind):
    assert infer_feature_kind(pd.Series(cells, name=column)) == expected_kind


@pytest.mark.parametrize(
    ("column", "cells", "expected"),
    [
        ("price", ["1,5", "NA"], True),
        ("likes", ["0", "1", "2"], True),
        ("click_num", ["0", "1", "2"], True),
        ("clicked", INTEGERS, True),
        ("storeId", INTEGERS, False),
        ("brand", ["1", "2"], False),
        ("post", ["01", "02"], False),
        ("sales_region", ["north"], False),
    ],
)
def test_quantity_follows_name_and_values(column, cells, expected):
    assert is_quantity(pd.Series(cells, name=column)) == expected


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["[0.1, -2, 3e-2, 4]", "[ 0.5 1.\n 2. 3. ]", "|0.1|2|3|4", "[]", None], True),
        (["1|2|3|4", "5|6|7|8"], False),
        (["0.5|1|2|3", "0.5|1|2|3|4"], False),
        (["a b c 0.5"], False),
        (["0.5", "1,5"], False),
        (["NA"], False),
    ],
)
def test_is_vector_needs_fractions_and_one_size(values, expected):
    assert is_vector(pd.Series(values)) == expected


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ({"Description": "A mug", "Product Name": "Mug", "brand_name": "Acme"}, "Product Name"),
        ({"Description": "A mug", "title": "17"}, "Description"),
        ({"brand_name": "Acme"}, None),
    ],
)
def test_title_column_follows_name_and_values(cells, expected):
    assert infer_title_column(pd.DataFrame([cells])) == expected
