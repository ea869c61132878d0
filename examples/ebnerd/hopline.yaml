# Real impressions of a news site. README.md in this directory says how to get the data.
# The settings are those that `hopline init logs` writes, with the two features uncommented.
sources:
  events:
    path: logs/events.parquet
  impressions:
    path: logs/impressions.parquet
    features: {device_type: category, is_subscriber: category}
graph:
  window_days: 28
  top_n: 20
  rank_by: shrunk_cosine
  relations: {i2i: {}, i2i_next: {}, i2i_user: {}}
samples:
  history_days: 90
features:
  embedding_size: 128
compare:
  test_days: 3
  models:
    no_graph: {model.name: base, model.trees: true}
    graph_context:
mlflow:
  model: ebnerd
