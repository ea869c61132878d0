import pytest

from hopline.config.loader import load_config
from hopline.errors import InputError


def test_paths_are_relative_to_the_config_file(config_file):
    config = load_config(config_file)
    assert config.lake == f"{config_file.parent}/lake"
    assert config.sources.events.path == f"{config_file.parent}/logs/*.csv"
    assert config.mlflow.tracking_uri == f"sqlite:///{config_file.parent}/mlflow.db"


def test_uris_are_not_resolved_as_paths(config_file):
    config = load_config(config_file, ["lake=s3a://bucket/lake/", "mlflow.tracking_uri=http://127.0.0.1:5000"])
    assert config.lake == "s3a://bucket/lake"
    assert config.mlflow.tracking_uri == "http://127.0.0.1:5000"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("graph.topn=3", "graph: unknown key 'topn'; did you mean 'top_n'"),
        ("sources.events.columns.usr=a", "unknown role 'usr'; did you mean 'user'"),
        ("graph.relations.i2j={}", "unknown relation 'i2j'"),
        ("graph.top_n=0", "graph.top_n: .*greater than 0, not 0"),
        ("samples.history=5000", "samples.history: .*1000"),
        ("model.name=dienn", "unknown preset 'dienn'; did you mean 'dien'"),
        ("model.relations=[i2j]", "unknown relation 'i2j'"),
        ("model={context: feature, fusion: neighbors}", "needs context: sequence"),
        ("model.depth=3", "model.depth: .*2"),
        ("timezone=Mars/Base", "unknown time zone"),
        ("sources={}", "give at least one of 'events', "),
        ("sources.links={My friends: {path: a}}", "'My friends' must be up to 40 of a-z"),
        ("sources.links.label.path=a", "the name 'label' is taken"),
        ("sources.links.companion.path=a", "the name 'companion' is taken"),
        ("sources.links.i2i_next.path=a", "sources.links: the name 'i2i_next' is taken"),
        ("graph.shared.q2q_next=items.brand", "graph.shared: the name 'q2q_next' is taken"),
        ("sources.links={a: {path: a}, a_weight: {path: a}}", "'a_weight' would share a name with a column"),
        ("sources.links.a={path: a, dst_type: item, symmetric: true}", "one type of node at both ends"),
        ("graph.shared.same=items.brand", "'items.brand' must be a category .* they have none"),
        ("samples.keep_unclicked=0.5", "needs an 'impressions' source"),
        ("sources.impressions={path: a, features: {Label: number}}", "'Label' cannot be a feature"),
        ("graph.top_n", "key=value"),
        ("sources.events.path.x=1", "no keys under it"),
    ],
)
def test_invalid_setting_is_named_in_the_error(config_file, override, message):
    with pytest.raises(InputError, match=message):
        load_config(config_file, [override])


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("sources.table.features.Label=category", "'Label' cannot be a feature"),
        ("sources.table.features={}", "name the 'features'"),
        ("sources.table.split=[0, 0, 0]", "cannot all be 0"),
        ("sources.events.path=x", "cannot go with 'events'"),
        ("model.name=graph_context", "a 'table' has none"),
        ("model.name=din", "a 'table' has none"),
        ("model.head=dcn2", "did you mean 'dcnv2'"),
        ("model.feature_coding.twon.hash=9", "did you mean 'town'"),
        ("model.feature_coding.town.scale=cubic", "feature_coding.scale: Input should be 'log'"),
    ],
)
def test_invalid_table_setting_is_named_in_the_error(config_file, override, message):
    config_file.write_text("sources: {table: {path: rows.csv, features: {town: category, price: number}}}\n")
    with pytest.raises(InputError, match=message):
        load_config(config_file, [override])


def test_key_may_override_a_yaml_merge(config_file):
    config_file.write_text("sources:\n  events: &log {path: a}\n  impressions: {<<: *log, path: b}\n")
    assert load_config(config_file).sources.impressions.path.endswith("/b")


def test_duplicate_key_is_rejected_with_its_line(config_file):
    config_file.write_text(
        "sources:\n  events: &log {path: a}\n  impressions: {<<: *log, path: b}\n"
        "graph: {top_n: 2}\ngraph: {pagerank: true}\n"
    )
    with pytest.raises(InputError, match=r"'graph' is given twice\s.*line 5"):
        load_config(config_file)
