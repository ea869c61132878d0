# Invoice lines of a UK web shop. README.md in this directory says where to get the data.
# The settings are those that `hopline init` writes, with a week of validation days.
sources:
  events:
    path: data
    columns: {time: InvoiceDate, user: CustomerID, item: StockCode, session: InvoiceNo}
    where: Quantity > 0       # Returns have a negative quantity.
graph:
  window_days: 14
  top_n: 20
  rank_by: shrunk_cosine
  relations: {i2i: {}, i2i_user: {}}
samples:
  history_days: 90
features:
  embedding_size: 128
train:
  days: 28
  valid_days: 7
compare:
  models:
    no_graph: {model.name: base, model.trees: true}
    graph_context:
mlflow:
  model: online-retail
