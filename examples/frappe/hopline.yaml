# Each model's settings were tuned on the validation rows.
sources:
  table:
    path: rows
    split_files: {train: train.csv, valid: validation.csv, test: test.csv}
    features:
      {user: category, item: category, daytime: category, weekday: category, isweekend: category,
       homework: category, cost: category, weather: category, country: category, city: category}
model: {dim: 10, batch_norm: true, dropout: 0.2, embedding_deviation: 0.0001}
train:
  {epochs: 8, patience: 8, min_count: 1, schedule: cosine, embedding_optimizer: same, embedding_l2: 0.05,
   precision: bfloat16}
mlflow: {model: frappe}
compare:
  models:
    fi_gnn: &graph
      {model.dim: 16, model.dropout: 0, model.embedding_deviation: 0.01, train.precision: float32,
       train.epochs: 6, train.batch_size: 1024, train.learning_rate: 0.02, train.embedding_l2: 0.0001}
    ff_gnn: *graph
    ff_gnn_no_features: {<<: *graph, model.name: ff_gnn, model.options.without: [features]}
    ff_gnn_no_feature_graph: {<<: *graph, model.name: ff_gnn, model.options.without: [feature_graph]}
    ff_gnn_no_field_graph: {<<: *graph, model.name: ff_gnn, model.options.without: [field_graph]}
    ff_gnn_no_fields: {<<: *graph, model.name: ff_gnn, model.options.without: [fields]}
    ff_gnn_no_crossing: {<<: *graph, model.name: ff_gnn, model.options.without: [crossing]}

    lr: &shallow
      {model.dropout: 0, model.embedding_deviation: 0.01, train.precision: float32,
       train.epochs: 6, train.learning_rate: 0.1, train.batch_size: 4096, train.embedding_l2: 0.000001}
    fm: {<<: *shallow, train.epochs: 8, train.learning_rate: 0.03, train.embedding_l2: 0.00001}
    ffm: {<<: *shallow, train.batch_size: 2048, train.learning_rate: 0.02, train.embedding_l2: 0.00001}
    afm: {<<: *shallow, train.batch_size: 2048, train.learning_rate: 0.03, train.embedding_l2: 0.00001}
    gbdt_lr:
      {model.options: {trees: 200, leaves: 127, depth: 32}, train.epochs: 1, train.learning_rate: 0.01}

    mlp:
    wide_deep:
    deepfm:
    dcn:
    dcnv2:
    pnn:
    fnn:
    deep_crossing:
    xdeepfm: {model.options.maps: [64]}
    fibinet: {model.embedding_deviation: 0.01, train.embedding_l2: 0.02}
    nfm: {model.dim: 16, model.embedding_deviation: 0.01, train.learning_rate: 0.01, train.embedding_l2: 0.003}
    afn: {model.dim: 16, model.hidden: [256], model.embedding_deviation: 0.1, train.embedding_l2: 0.01}
    lcffm:
      {model.hidden: [256], model.dropout: 0.5, model.embedding_deviation: 0.01,
       train.epochs: 6, train.learning_rate: 0.02, train.embedding_l2: 0.0001}
    autoint:
      {model.dim: 16, model.dropout: 0, model.embedding_deviation: 0.01, model.options: {layers: 2, head_size: 32},
       train.epochs: 12, train.batch_size: 1024, train.embedding_l2: 0.02}
    final_mlp:
      {model.dim: 16, model.hidden: [400], model.dropout: 0.15,
       model.options: {second_hidden: [100], heads: 5, first_gate: [user], second_gate: [item]},
       train.epochs: 12, train.batch_size: 1024, train.learning_rate: 0.0015}
