# The ablations in docs/evidence.md. hopline's own additions are off, because the original models have none of them.
sources:
  events:
    path: taggings.csv
    columns: {user: userID, query: tagValue, item: artistID}
graph: {window_days: 365, top_n: 5}
samples: {candidate: query, history_days: 730, habits: false}
features: {window_days: 0}
model: {graph_match: false, trees: false, numeric_encoding: none}
train:
  {days: 730, valid_days: 184, batch_size: 1024, patience: 1, embedding_learning_rate: 0.1, id_dropout: 0, calibrate: false}
mlflow: {model: lastfm}
compare:
  grid:
    model.relations: [&all [q2q, q2i, i2i, i2q], &across [q2i, i2q], &within [q2q, i2i], [i2q]]
  models:
    base:
    base_50: {model.name: base, samples.history: 50}
    feature: {model.context: feature, grid: {model.aggregator: [mean, none]}}
    sequence: {model.time: false, grid: {model.aggregator: [mean, none]}}
    attention:
      model.aggregator: attention
      model.time: false
      grid: {model.fusion: [concat, neighbors, all], model.relations: [*all, *across, *within]}
    attention_i2q: {model.aggregator: attention, model.time: false, model.relations: [i2q]}
    hgcn: {model.aggregator: hgcn, grid: {model.relations: [*all, *across, *within]}}
    mean: {model.relations: *all}
    hierarchical: {model.aggregator: hierarchical, model.relations: *all}
    narrow: {model.aggregator: hierarchical, model.relations: *all, model.width: 2}
    wide: {model.aggregator: hierarchical, model.relations: *all, graph.top_n: 10}
    deep: {model.aggregator: hierarchical, model.relations: *all, model.depth: 2}
