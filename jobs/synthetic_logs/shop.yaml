# The demo: a search log of simulated shoppers, 20210531 to 20210614. docs/configuration.md lists every key.
demo_logs: demo/logs          # hopline generates this directory if it is missing. Omit the key for your own logs.
lake: demo/lake
sources:
  events:
    path: demo/logs/clicks
  impressions:
    path: demo/logs/impressions
    columns: {label: clicked}
    features: {device: category}
  items:
    path: demo/logs/items.csv
    features: {department: category, price: number}
  users:
    path: demo/logs/users.csv
    features: {budget: category}
graph: {window_days: 7, top_n: 5}
samples: {history: 20, history_days: 30}
model: {name: graph_context}
train: {days: 7, valid_days: 1}
mlflow: {tracking_uri: "sqlite:///demo/mlflow.db", model: hopline}
